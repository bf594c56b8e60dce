#pragma once

#include "kernels/lanes/triangular.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

/// Any NaN or infinity in the triangle leads to one.
template <class T>
HWY_INLINE Mask<T> is_bad_pivot(Vec<T> pivot) {
  return hn::Not(hn::And(pivot > all<T>(0), pivot <= splat(std::numeric_limits<T>::max())));
}

/// Looks at the input again for the cause.
template <class T>
HWY_NOINLINE void report_bad_pivots(Group<T>& group, Mask<T> failed) {
  const Matrix<T> a = group.read_as_lower();
  zero_above_diagonal(a);
  group.report(has_non_finite(a), Status::not_finite);
  group.report(failed, Status::not_positive_definite);
}

/// Overwrites a with the factor of its lower triangle, a column at a time. Returns the lanes that failed.
template <class T>
HWY_INLINE Mask<T> factor_cholesky(Matrix<T> a) {
  Mask<T> failed = no_lanes<T>();
  for (Index j = 0; j < a.rows; ++j) {
    const Line<T> column = a.column(j).from(j);
    subtract_rows(column, a.row(j).first(j), a.from(j, 0).t());
    failed = hn::Or(failed, is_bad_pivot<T>(column[0]));
    column[0] = hn::Sqrt(column[0]);
    const Vec<T> reciprocal = all<T>(1) / column[0];
    for (Index i = j + 1; i < a.rows; ++i) {
      a(i, j) = a(i, j) * reciprocal;
      a(j, i) = all<T>(0);
    }
  }
  return failed;
}

template <class T>
void cholesky(LaneGroup& operands) {
  Group<T> group(operands);
  const Matrix<T> l = group.read_as_lower();
  const Mask<T> failed = factor_cholesky(l);
  if (any<T>(failed)) report_bad_pivots(group, failed);
  group.write(0, group.flip_if_upper(l));
}

template <class T>
void cholesky_solve(LaneGroup& operands) {
  Group<T> group(operands);
  const Matrix<T> l = group.read_as_lower(), b = group.read(1);
  group.report(is_singular(l.diagonal()), Status::singular);
  solve_lower(l, Diagonal::stored, b);
  solve_upper(l.t(), Diagonal::stored, b);
  group.write(0, b);
}

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
