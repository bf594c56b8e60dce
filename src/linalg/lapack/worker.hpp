#pragma once

#include <array>
#include <optional>

#include "backends/vendor/library.hpp"
#include "linalg/engine.hpp"
#include "linalg/lapack/work_sizes.hpp"

namespace oarlock::linalg::lapack {

using vendor::Routine;

/// The arguments that follow work and lwork. rwork is there only for complex types.
enum class Tail { none, rwork, rwork_iwork, sized_rwork_iwork };

/// One thread's use of a LAPACK for a batch. Workspaces are queried only for the first matrix.
class Worker final : public Engine {
 public:
  Worker(const vendor::Library& library, const Problem& problem) : library_(library), problem_(problem) {}

  const Settings& settings() const { return problem_.settings; }
  DType dtype() const { return problem_.a().dtype; }

  /// Where the calls below that name none take their memory.
  void use(Workspace& workspace) { workspace_ = &workspace; }

  /// Column-major and not initialised. Its `column_stride` is a valid leading dimension even if it is empty.
  Matrix matrix(Index rows, Index columns) const { return matrix(*workspace_, rows, columns); }
  Matrix reals(Index count) const { return buffer(*workspace_, real_type_of(dtype()), count, 1); }
  Matrix doubles(Index count) const { return buffer(*workspace_, DType::f64, count, 1); }
  Matrix integers(Index count) const { return buffer(*workspace_, integer_type(), count, 1); }
  Matrix copy_of(const Matrix& source) const;
  /// Whether the library can take a matrix where it lies.
  bool can_pass(const Matrix& a) const;

  // The engine's steps.
  Matrix matrix(Workspace& workspace, Index rows, Index columns) const override;
  Matrix sides(Workspace& workspace, Index rows, Index columns) const override;
  bool can_read(const Matrix& a) const override;
  void factor_lu(Workspace& workspace, const Matrix& a, const Matrix& lu, Pivots pivots) const override;
  bool factor_cholesky(const Matrix& a) const override;
  void swap_rows(const Matrix& x, Pivots pivots) const override;
  void solve(const Triangular& a, const Matrix& x) const override;
  void multiply(const Matrix& a, const Matrix& b, const Matrix& c) const override;
  void for_each(Index items, double work, ItemFunction body) const override;

  /// Refuses workspaces that the library's integers cannot describe.
  void check_fits(Routine routine, const WorkSizes& minimum) const;

  /// Returns info, which is never negative.
  template <class... Arguments>
  int call(Routine routine, const Arguments&... arguments) const {
    return call_in(dtype(), routine, arguments...);
  }

  template <class... Arguments>
  int call_in(DType type, Routine routine, const Arguments&... arguments) const {
    const int info = library_.call_for_info(routine, type, arguments...);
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

  /// c = alpha·a·b + beta·c
  void gemm(double alpha, const Matrix& a, const Matrix& b, double beta, const Matrix& c) const;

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

  DType integer_type() const { return library_.integer_bytes() == 8 ? DType::i64 : DType::i32; }
  /// The bytes of a real value in the element type.
  std::array<double, 2> scalar(double value) const;
  Matrix buffer(Workspace& workspace, DType dtype, Index rows, Index columns) const;
  WorkSizes settle(const WorkSizes& minimum, Answers& answers) const;
  Work work(const WorkSizes& sizes) const;

  const vendor::Library& library_;
  const Problem& problem_;
  Workspace* workspace_ = nullptr;
  std::array<std::optional<WorkSizes>, vendor::families.size()> work_sizes_;
};

/// Computes one matrix that has elements.
using Algorithm = Status(Worker&, const Operands&);

Algorithm qr, eigh, generalized_eigh, eig, svd, pinv, lstsq;

}  // namespace oarlock::linalg::lapack
