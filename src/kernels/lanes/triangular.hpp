#pragma once

#include "kernels/lanes/group.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

enum class Diagonal { stored, unit };

/// Overwrites b with l⁻¹·b.
template <class T>
HWY_NOINLINE void solve_lower(const Matrix<T>& triangle, Diagonal diagonal, const Matrix<T>& sides) {
  const Matrix<T> l = triangle, b = sides;
  for (Index i = 0; i < l.rows; ++i) {
    subtract_rows(b.row(i), l.row(i).first(i), b);
    if (diagonal == Diagonal::stored) divide(b.row(i), l(i, i));
  }
}

template <class T>
HWY_INLINE void solve_upper(Matrix<T> u, Diagonal diagonal, Matrix<T> b) {
  solve_lower(u.reversed(), diagonal, b.upside_down());
}

/// A zero on the diagonal, unless a NaN there shows that the input had one, which passes through.
template <class T>
HWY_INLINE Mask<T> is_singular(Line<T> diagonal) {
  Mask<T> has_zero = no_lanes<T>(), has_nan = no_lanes<T>();
  for (Index i = 0; i < diagonal.size; ++i) {
    has_zero = hn::Or(has_zero, size_of(diagonal[i]) == all<Real<T>>(0));
    has_nan = hn::Or(has_nan, is_nan(diagonal[i]));
  }
  return hn::AndNot(has_nan, has_zero);
}

template <class T>
void solve_triangular(LaneGroup& operands) {
  Group<T> group(operands);
  const Matrix<T> a = group.read(0), b = group.read(1);
  const Diagonal diagonal = operands.unit_diagonal ? Diagonal::unit : Diagonal::stored;
  if (diagonal == Diagonal::stored) group.report(is_singular(a.diagonal()), Status::singular);
  if (operands.conjugate) conjugate(b);
  operands.upper ? solve_upper(a, diagonal, b) : solve_lower(a, diagonal, b);
  if (operands.conjugate) conjugate(b);
  group.write(0, b);
}

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
