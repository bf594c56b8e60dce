#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "oarlock/executor.hpp"
#include "oarlock/export.hpp"

namespace oarlock {

/// The instruction sets that kernels are built for.
enum class Isa : std::uint8_t { portable, neon, avx2, avx512 };

OARLOCK_API std::string_view name_of(Isa isa) noexcept;

/// Whatever is left out comes from the environment, and then from the machine.
struct ContextOptions {
  /// "native", a vendor's name or a library's path. Default: `OARLOCK_BACKEND`, then "native".
  std::string backend = {};
  /// The most threads that one call uses. Default: the executor's concurrency, or else `num_threads()`.
  int threads = 0;
  /// Default: the process's one pool.
  std::shared_ptr<Executor> executor = {};
  /// Caps the instruction set, as `OARLOCK_ISA` does.
  std::optional<Isa> isa = {};
  /// The vendor's name or library's path for large decompositions. Default: `OARLOCK_LAPACK`.
  std::string lapack = {};
  /// The CUDA device that `stream` belongs to. Operands on another are refused. Default: the operands' own.
  std::optional<int> device = {};
  /// The `cudaStream_t` on which work for a device is queued. Default: CUDA's legacy default stream.
  void* stream = nullptr;
  /// Lets a CUDA device round the inputs of f32 products to TF32's 10 bits.
  bool allow_tf32 = false;
  /// For a caller that cannot report an error, as a BLAS cannot. A thread count, instruction set or trace
  /// file in the environment that makes no sense counts as not set, and an f32 or f64 product that cannot get
  /// working memory goes on without, slowly and with other bits.
  bool tolerant = false;
};

namespace detail {
struct ContextState;
struct ContextAccess;
}  // namespace detail

/// How a call runs: the optional last argument of every operation. Cheap to copy and safe to share.
class OARLOCK_API Context {
 public:
  constexpr Context() noexcept = default;
  explicit Context(const ContextOptions& options);

  int threads() const;
  Isa isa() const;
  /// The options, with the environment's back ends filled in. Edit a copy to derive another context.
  const ContextOptions& options() const;

 private:
  friend struct detail::ContextAccess;
  std::shared_ptr<const detail::ContextState> state_;
};

/// The default thread count: `OARLOCK_NUM_THREADS`, or else `OMP_NUM_THREADS`, or else the physical cores
/// that affinity and the cgroup quota allow.
OARLOCK_API int num_threads();
/// Changes it for the whole process. 0 restores the default; the limit is 1,024.
OARLOCK_API void set_num_threads(int threads);

struct CpuInfo {
  std::string name;
  /// The instruction sets that this CPU and this build share, best first.
  std::vector<Isa> isas;
  /// The CPUs that affinity and the cgroup quota allow.
  int usable_cpus = 1;
  std::int64_t l2_cache_bytes = 0;
};

OARLOCK_API CpuInfo cpu_info();

/// The library's version, as "major.minor.patch".
OARLOCK_API std::string_view version() noexcept;

}  // namespace oarlock
