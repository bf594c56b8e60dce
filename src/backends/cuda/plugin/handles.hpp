#pragma once

#include <cublasLt.h>

#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "backends/cuda/plugin/status.hpp"

namespace oarlock::cuda {

/// Owns one of CUDA's opaque objects.
template <class Handle, auto Destroy>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Owned() {
    if (handle_ != nullptr) Destroy(handle_);
  }

  operator Handle() const { return handle_; }
  /// For the call that creates it.
  Handle* address() { return &handle_; }

 private:
  Handle handle_ = nullptr;
};

/// Makes a device the calling thread's for a scope.
class OnDevice {
 public:
  explicit OnDevice(int device);
  ~OnDevice();
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  int device_;
  int before_ = 0;
};

/// A product as cuBLASLt describes it, and the algorithm chosen for it.
struct FusedPlan {
  using Key = std::array<Index, 16>;
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
  Layout a, b, c;
  std::optional<cublasLtMatmulHeuristicResult_t> choice;
};

/// What is costly to make, and serves one call at a time. Each handle is made on first use.
struct Handles {
  Owned<cublasHandle_t, cublasDestroy> blas;
  Owned<cublasLtHandle_t, cublasLtDestroy> fused;
  Owned<cusolverDnHandle_t, cusolverDnDestroy> solver;
  Owned<cusolverDnParams_t, cusolverDnDestroyParams> solver_settings;
  /// The solver's handle has memory of its own, which is in use until this.
  Owned<cudaEvent_t, cudaEventDestroy> solver_done;
  std::map<FusedPlan::Key, FusedPlan> plans;
};

/// What the calls on one device share. It is never destroyed: at exit CUDA may be gone already.
class Device {
 public:
  struct Return {
    Device* device;
    void operator()(Handles* handles) const;
  };
  using Loan = std::unique_ptr<Handles, Return>;

  static Device& numbered(int device);

  /// There are as many sets as calls have ever run at once.
  Loan lend_handles();
  /// For working memory. A pool of our own leaves the host's settings alone. Null if the device has no pools.
  cudaMemPool_t pool();

 private:
  int number_ = 0;
  std::mutex mutex_;
  std::vector<Handles*> idle_;
  std::size_t made_ = 0;
  cudaMemPool_t pool_ = nullptr;
};

}  // namespace oarlock::cuda
