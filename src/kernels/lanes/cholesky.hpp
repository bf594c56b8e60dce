#pragma once

#include "kernels/lanes/triangular.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

/// Overwrites the lower triangle with its factor, a column at a time. Returns the lanes that met a pivot that
/// is not positive and finite, as any NaN or infinity in the triangle makes them do.
template <class T>
HWY_INLINE Mask<T> factor_cholesky(Matrix<T> a) {
  Mask<T> failed = no_lanes<T>();
  for (Index j = 0; j < a.rows; ++j) {
    const Line<T> column = a.column(j).from(j);
    subtract_rows(column, a.row(j).first(j), a.from(j, 0).t());
    const Vec<T> pivot = column[0];
    const Mask<T> is_usable = hn::And(pivot > all<T>(0), pivot <= splat(std::numeric_limits<T>::max()));
    failed = hn::Or(failed, hn::Not(is_usable));
    column[0] = hn::Sqrt(pivot);
    if (column.size > 1) divide(column.from(1), column[0]);
  }
  return failed;
}

template <class T>
void cholesky(LaneGroup& operands) {
  Group<T> group(operands);
  const Matrix<T> l = group.read_as_lower();
  const Mask<T> failed = factor_cholesky(l);
  if (any<T>(failed)) {
    const Matrix<T> a = group.read_as_lower();
    zero_above_diagonal(a);
    group.report(has_non_finite(a), Status::not_finite);
    group.report(failed, Status::not_positive_definite);
  }
  zero_above_diagonal(l);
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
