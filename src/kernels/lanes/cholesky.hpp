#pragma once

#include "kernels/lanes/triangular.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

/// Any NaN or infinity in the triangle leads to one.
template <class T>
HWY_INLINE Mask<T> is_bad_pivot(Vec<T> pivot) {
  return hn::Not(hn::And(pivot > all<T>(0), pivot <= splat(largest_finite<T>)));
}

/// Looks at the input again for the cause.
template <class T>
HWY_NOINLINE void report_bad_pivots(Group<T>& group, Mask<T> failed, int input = 0) {
  const Matrix<T> a = group.read_as_lower(input);
  mirror_lower_triangle(a);
  group.report(has_non_finite(a), Status::not_finite);
  group.report(failed, Status::not_positive_definite);
}

/// Overwrites a with the factor of its lower triangle, a column at a time. Returns the lanes that failed.
template <class T>
HWY_INLINE Mask<T> factor_cholesky(Matrix<T> a) {
  Mask<T> failed = no_lanes<T>();
  for (Index j = 0; j < a.rows; ++j) {
    const Line<T> column = a.column(j).from(j), above = a.column(j).first(j);
    for (Index k = 0; is_complex<T> && k < j; ++k) above[k] = conj(a(j, k));
    subtract_rows(column, is_complex<T> ? above : a.row(j).first(j), a.from(j, 0).t());
    fill(above, all<T>(0));
    failed = hn::Or(failed, is_bad_pivot<Real<T>>(real(column[0])));
    const Reals<T> root = hn::Sqrt(real(column[0])), inverse = reciprocal<Real<T>>(root);
    column[0] = from_real<T>(root);
    for (Index i = 1; i < column.size; ++i) column[i] = column[i] * inverse;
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
  // An upper factor was transposed, where its adjoint is wanted.
  if (operands.upper) conjugate(b);
  solve_lower(l, Diagonal::stored, b);
  conjugate(b);
  solve_upper(l.t(), Diagonal::stored, b);
  if (!operands.upper) conjugate(b);
  group.write(0, b);
}

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
