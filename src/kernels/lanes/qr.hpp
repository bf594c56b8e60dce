#pragma once

#include "kernels/lanes/orthogonal.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

template <class T>
void qr(LaneGroup& operands) {
  Group<T> group(operands);
  const Matrix<T> a = group.read(0), q = group.like_output(0), r = group.like_output(1);
  const Line<T> taus = group.line(a.diagonal().size);
  // A column at a time, each with its own scale, so that a tiny column is as accurate as a large one.
  for (Index j = 0; j < a.columns; ++j) {
    const Matrix<T> column = as_column(a.column(j));
    const Scaling<T> scaling(group, column);
    const Index above = HWY_MIN(j, taus.size);
    for (Index k = 0; k < above; ++k) reflect(a.column(k).from(k), taus[k], column.from(k, 0));
    for (Index i = 0; i < r.rows; ++i) r(i, j) = i < above ? a(i, j) : all<T>(0);
    if (j < taus.size) r(j, j) = make_reflector(a.column(j).from(j), taus[j]);
    scaling.undo(r.column(j));
  }
  multiply_reflectors(a, taus, 0, q);
  group.write(0, q);
  group.write(1, r);
}

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
