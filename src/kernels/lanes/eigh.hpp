#pragma once

#include "kernels/lanes/cholesky.hpp"
#include "kernels/lanes/orthogonal.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

/// Reduces a Hermitian matrix to a real diagonal d and off-diagonal e. The reflectors stay in its columns.
template <class T>
HWY_INLINE void tridiagonalize(Matrix<T> a, Line<Real<T>> d, Line<Real<T>> e, Line<T> taus) {
  for (Index k = 0; k < taus.size; ++k) {
    const Line<T> v = a.column(k).from(k + 1);
    e[k] = make_reflector(v, taus[k]);
    reflect(v, conj(taus[k]), a.from(k + 1, k + 1));
    conjugate(v);
    reflect(v, taus[k], a.from(k + 1, k + 1).t());
    conjugate(v);
  }
  for (Index k = 0; k < d.size; ++k) d[k] = real(a(k, k));
}

/// One implicit QL step with Wilkinson's shift on rows [top, bottom], where each lane has its own bottom.
template <class T, class U>
HWY_INLINE void ql_sweep(Line<T> d, Line<T> e, Matrix<U> vectors, Index top, Vec<T> bottom, Vec<T> d_bottom) {
  const Vec<T> one = all<T>(1);
  const Vec<T> e_top = hn::IfThenElse(bottom > all_index<T>(top), e[top], one);
  const Vec<T> half_gap = (d[top + 1] - d[top]) * all<T>(0.5);
  const Vec<T> radius = hn::Sqrt(hn::MulAdd(half_gap, half_gap, e_top * e_top));
  const Vec<T> far_root = half_gap + hn::IfThenElse(half_gap < all<T>(0), hn::Neg(radius), radius);
  // The rotation of rows i and i + 1 folds `bulge` into `target`; `moved` is what the last one took from d.
  Vec<T> target = d_bottom - d[top] + e_top * e_top / far_root;
  Vec<T> c = one, s = one, moved = all<T>(0);
  for (Index i = d.size - 2; i >= top; --i) {
    const Mask<T> active = all_index<T>(i) < bottom;
    if (!any<T>(active)) continue;
    const Vec<T> bulge = s * e[i], coupling = c * e[i];
    const Rotation<T> rotation(target, bulge, active);
    const Vec<T> folded = hn::IfThenElseZero(all_index<T>(i + 1) < bottom, rotation.first(target, bulge));
    e[i + 1] = hn::IfThenElse(active, folded, e[i + 1]);
    const Vec<T> lower = d[i + 1] - moved;
    const Vec<T> mixed = rotation.first(coupling + coupling, d[i] - lower);
    moved = rotation.s * mixed;
    d[i + 1] = lower + moved;
    target = hn::IfThenElse(active, hn::MulSub(rotation.c, mixed, coupling), target);
    c = rotation.c;
    s = hn::IfThenElse(active, rotation.s, one);
    rotation.apply(vectors.column(i + 1), vectors.column(i));
  }
  d[top] = d[top] - moved;
  e[top] = hn::IfThenElseZero(bottom > all_index<T>(top), target);
}

/// Settles the eigenvalues from the top down. Returns the lanes that did not converge.
template <class T, class U>
HWY_INLINE Mask<T> diagonalize_tridiagonal(Line<T> d, Line<T> e, Matrix<U> vectors) {
  Mask<T> failed = no_lanes<T>();
  for (Index top = 0; top + 1 < d.size; ++top) {
    for (int sweep = 0;; ++sweep) {
      const Mask<T> unsettled = hn::Not(is_negligible<T>(e[top], d[top], d[top + 1], sweep));
      if (sweep == max_sweeps) failed = hn::Or(failed, unsettled);
      if (sweep == max_sweeps || !any<T>(unsettled)) break;
      Vec<T> bottom = all_index<T>(d.size - 1), d_bottom = d[d.size - 1];
      for (Index i = d.size - 2; i >= top; --i) {
        const Mask<T> splits = is_negligible<T>(e[i], d[i], d[i + 1], sweep);
        bottom = hn::IfThenElse(splits, all_index<T>(i), bottom);
        d_bottom = hn::IfThenElse(splits, d[i], d_bottom);
      }
      ql_sweep(d, e, vectors, top, bottom, d_bottom);
    }
  }
  return failed;
}

/// Writes the eigenvalues of a's lower triangle, and returns the vectors.
template <class T>
HWY_NOINLINE Matrix<T> diagonalize(Group<T>& group, const Matrix<T>& matrix) {
  const Matrix<T> a = matrix, vectors = group.like_output(1);
  const Line<Real<T>> d = group.reals(a.rows), e = group.reals(a.rows);
  const Line<T> taus = group.line(a.rows - 1);
  mirror_lower_triangle(a);
  const Scaling<Real<T>> scaling = normalize(group, a);
  tridiagonalize(a, d, e, taus);
  e[a.rows - 1] = all<Real<T>>(0);
  multiply_reflectors(group, a, taus, 1, vectors);
  const Columns<T> rows(group, vectors.t());
  group.report(diagonalize_tridiagonal(d, e, rows.from(0, 0).t()), Status::not_converged);
  sort_columns(d, rows.from(0, 0).t(), group.matrix(0, a.rows));
  rows.collect();
  scaling.undo(d);
  drop_negative_zeros(as_column(d));
  drop_negative_zeros(vectors);
  group.write(0, as_column(d));
  return vectors;
}

// An upper triangle is transposed, which conjugates the matrix and its vectors.

template <class T>
void eigh(LaneGroup& operands) {
  Group<T> group(operands);
  const Matrix<T> vectors = diagonalize(group, group.read_as_lower());
  if (operands.upper) conjugate(vectors);
  group.write(1, vectors);
}

/// With b = L·Lᴴ, the vectors are L⁻ᴴ times those of L⁻¹·a·L⁻ᴴ.
template <class T>
void generalized_eigh(LaneGroup& operands) {
  Group<T> group(operands);
  const Matrix<T> a = group.read_as_lower(0), l = group.read_as_lower(1);
  mirror_lower_triangle(a);
  group.report(has_non_finite(a), Status::not_finite);
  if (const Mask<T> failed = factor_cholesky(l); any<T>(failed)) report_bad_pivots(group, failed, 1);
  solve_lower(l, Diagonal::stored, a);
  conjugate(a);
  solve_lower(l, Diagonal::stored, a.t());
  const Matrix<T> vectors = diagonalize(group, a.t());
  if (vectors.rows == 0) return;
  conjugate(vectors);
  solve_upper(l.t(), Diagonal::stored, vectors);
  if (!operands.upper) conjugate(vectors);
  group.write(1, vectors);
}

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
