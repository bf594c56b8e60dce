#pragma once

#include "kernels/lanes/orthogonal.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

template <class T>
void qr(LaneGroup& operands) {
  Group<T> group(operands);
  const Matrix<T> a = group.read(0), q = group.like_output(0), r = group.like_output(1);
  const Line<T> taus = group.line(a.diagonal().size);
  // Each column has its own scale, so that a tiny one is as accurate as a large one.
  auto* scalings = group.template array<Scaling<Real<T>>>(a.columns);
  for (Index j = 0; j < a.columns; ++j) scalings[j] = normalize(group, as_column(a.column(j)));
  const Columns<T> columns(group, a);
  for (Index j = 0; j < a.columns; ++j) {
    columns.collect(j);
    for (Index i = 0; i < r.rows; ++i) r(i, j) = i < HWY_MIN(j, taus.size) ? a(i, j) : all<T>(0);
    if (j < taus.size) {
      r(j, j) = from_real<T>(make_reflector(a.column(j).from(j), taus[j]));
      reflect(a.column(j).from(j), conj(taus[j]), columns.from(j, j + 1));
    }
    scalings[j].undo(r.column(j));
  }
  multiply_reflectors(group, a, taus, 0, q);
  group.write(0, q);
  group.write(1, r);
}

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
