#pragma once

#include <array>
#include <optional>

#include "core/memory.hpp"
#include "linalg/cpu.hpp"
#include "linalg/lapack/work_sizes.hpp"
#include "backends/vendor/library.hpp"

namespace oarlock::linalg::lapack {

using vendor::Routine;

/// The arguments that follow work and lwork. rwork is there only for complex types.
enum class Tail { none, rwork, rwork_iwork, sized_rwork_iwork };

/// One thread's use of a LAPACK for a batch. Every matrix asks for the same buffers in the same order, so
/// they are allocated, and workspaces are queried, only for the first.
class Worker {
 public:
  Worker(const vendor::Library& library, const Problem& problem) : library_(library), problem_(problem) {}

  const Settings& settings() const { return problem_.settings; }
  DType dtype() const { return problem_.a().dtype; }

  void begin_matrix() { taken_ = 0; }

  /// Column-major and not initialised. Its `column_stride` is a valid leading dimension even if it is empty.
  Matrix matrix(Index rows, Index columns) { return buffer(dtype(), rows, columns); }
  Matrix reals(Index count) { return buffer(real_type_of(dtype()), count, 1); }
  Matrix integers(Index count) { return buffer(integer_type(), count, 1); }
  Matrix copy_of(const Matrix& source);
  /// Whether the library can take a matrix where it lies.
  bool can_pass(const Matrix& a) const;

  /// Refuses workspaces that the library's integers cannot describe.
  void check_fits(Routine routine, const WorkSizes& minimum) const;

  /// Returns info, which is never negative.
  template <class... Arguments>
  int call(Routine routine, const Arguments&... arguments) const {
    const int info = library_.call_for_info(routine, dtype(), arguments...);
    if (info < 0) throw_misbehaved(routine, "refused argument", -info);
    return info;
  }

  /// `call` for a routine with workspaces, which are left out of the arguments.
  template <Tail tail, class... Arguments>
  int call_with_work(Routine routine, const WorkSizes& minimum, const Arguments&... arguments) {
    const auto call_with = [&](const Work& w) {
      if constexpr (tail == Tail::sized_rwork_iwork) {
        if (!is_complex(dtype()))
          return call(routine, arguments..., w.work, w.sizes.work, w.integers, w.sizes.integers);
        return call(routine, arguments..., w.work, w.sizes.work, w.real_work, w.sizes.real_work, w.integers,
                    w.sizes.integers);
      } else if constexpr (tail == Tail::rwork_iwork) {
        if (!is_complex(dtype())) return call(routine, arguments..., w.work, w.sizes.work, w.integers);
        return call(routine, arguments..., w.work, w.sizes.work, w.real_work, w.integers);
      } else {
        if (tail == Tail::none || !is_complex(dtype()))
          return call(routine, arguments..., w.work, w.sizes.work);
        return call(routine, arguments..., w.work, w.sizes.work, w.real_work);
      }
    };
    std::optional<WorkSizes>& known = work_sizes_[static_cast<std::size_t>(routine)];
    if (!known) {
      check_fits(routine, minimum);
      alignas(Number) Answers answers{};
      call_with({&answers[0], &answers[1], &answers[2], {-1, -1, -1}});
      known = settle(minimum, answers);
    }
    return call_with(work(*known));
  }

  /// b = op(a)⁻¹·b for a triangular a, where op is 'N' or 'T'.
  void trsm(const Matrix& a, bool upper, char op, bool unit_diagonal, const Matrix& b) const;
  /// c = alpha·op(a)·op(b) + beta·c, where each op is 'N' or 'C'.
  void gemm(double alpha, const Matrix& a, char a_op, const Matrix& b, char b_op, double beta,
            const Matrix& c) const;

  [[noreturn]] void throw_misbehaved(Routine routine, const char* deed, Index value) const;

 private:
  struct Work {
    void* work;
    void* real_work;
    void* integers;
    WorkSizes sizes;
  };
  /// Room for the one element that a query writes to each array.
  using Answers = std::array<std::array<std::byte, sizeof(Number)>, 3>;
  struct Buffer {
    std::optional<Scratch> memory;
    Index bytes = 0;
  };

  DType integer_type() const { return library_.integer_bytes() == 8 ? DType::i64 : DType::i32; }
  /// The bytes of a real value in the element type.
  std::array<double, 2> scalar(double value) const;
  Matrix buffer(DType dtype, Index rows, Index columns);
  WorkSizes settle(const WorkSizes& minimum, Answers& answers) const;
  Work work(const WorkSizes& sizes);

  const vendor::Library& library_;
  const Problem& problem_;
  std::array<Buffer, 16> buffers_;
  std::size_t taken_ = 0;
  std::array<std::optional<WorkSizes>, vendor::families.size()> work_sizes_;
};

/// Computes one matrix that has elements.
using Algorithm = Status(Worker&, const Operands&);

Algorithm lu_factor, lu_solve, lu_inv, solve, inv, det, slogdet, cholesky, cholesky_solve, solve_triangular;
Algorithm qr, eigh, eig, svd, pinv, lstsq;

}  // namespace oarlock::linalg::lapack
