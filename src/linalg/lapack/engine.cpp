// The steps of LU, Cholesky and triangular solves, from a LAPACK.

#include <numeric>

#include "linalg/lapack/careful.hpp"
#include "linalg/lapack/worker.hpp"

namespace oarlock::linalg::lapack {

Matrix Worker::matrix(Workspace& workspace, Index rows, Index columns) const {
  return buffer(workspace, dtype(), rows, columns);
}

Matrix Worker::sides(Workspace& workspace, Index rows, Index columns) const {
  return matrix(workspace, rows, columns);
}

bool Worker::can_read(const Matrix& a) const { return can_pass(a) || can_pass(a.t()); }

void Worker::factor_lu(Workspace& workspace, const Matrix& a, const Matrix& lu, Pivots pivots) const {
  copy(a, lu);
  // Libraries disagree on how NaN compares, and some then choose a pivot outside the matrix.
  if (!is_finite(lu) && has_nan(lu)) {
    std::iota(pivots.begin(), pivots.end(), 0);
    return fill_with_nan(lu);
  }
  const Matrix from_one = buffer(workspace, integer_type(), std::ssize(pivots), 1);
  call(Routine::getrf, lu.rows, lu.columns, lu.data, lu.column_stride, from_one.data);
  for (Index i = 0; i < from_one.rows; ++i) {
    const auto pivot = static_cast<Index>(get(from_one, i).real());
    if (pivot <= i || pivot > lu.rows)
      throw_misbehaved(Routine::getrf, "returned the impossible pivot", pivot);
    pivots[i] = static_cast<std::int32_t>(pivot - 1);
  }
  if (has_safe_reciprocals(lu.diagonal())) return;
  copy(a, lu);
  factor_lu_carefully(lu, pivots);
}

bool Worker::factor_cholesky(const Matrix& a) const {
  // NaN and infinity always reach the diagonal, though not every library reports them.
  return call(Routine::potrf, 'U', a.rows, a.data, a.column_stride) == 0 && is_finite(copy_of(a.diagonal()));
}

void Worker::swap_rows(const Matrix& x, Pivots pivots) const { linalg::swap_rows(x, pivots); }

void Worker::solve(const Triangular& a, const Matrix& x) const {
  if (!a.unit_diagonal && !has_safe_reciprocals(a.a.diagonal())) return solve_carefully(a, x);
  const bool is_transposed = !can_pass(a.a), conjugates_x = a.conjugate && !is_transposed;
  const Index leading = is_transposed ? a.a.row_stride : a.a.column_stride;
  const char triangle = a.upper != is_transposed ? 'U' : 'L', diagonal = a.unit_diagonal ? 'U' : 'N';
  const char op = !is_transposed ? 'N' : a.conjugate && is_complex(dtype()) ? 'C' : 'T';
  if (conjugates_x) conjugate(x);
  if (x.columns == 1 && library_.has(Routine::trsv, dtype())) {
    library_.call(Routine::trsv, dtype(), triangle, op, diagonal, x.rows, a.a.data, leading, x.data,
                  Index{1});
  } else {
    library_.call(Routine::trsm, dtype(), 'L', triangle, op, diagonal, x.rows, x.columns, scalar(1).data(),
                  a.a.data, leading, x.data, x.column_stride);
  }
  if (conjugates_x) conjugate(x);
}

void Worker::multiply(const Matrix& a, const Matrix& b, const Matrix& c) const { gemm(1, a, b, 0, c); }

/// The library has threads of its own.
void Worker::for_each(Index items, double, ItemFunction body) const {
  for (Index item = 0; item < items; ++item) body(item);
}

}  // namespace oarlock::linalg::lapack
