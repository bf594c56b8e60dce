#pragma once

#include "kernels/lanes/orthogonal.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

/// u·B·vᵀ for a real upper bidiagonal B with diagonal d and superdiagonal e. u and v have no rows if
/// unwanted.
template <class T>
struct Bidiagonal {
  Line<Real<T>> d, e;
  Matrix<T> u, v;
};

/// For a matrix with at least as many rows as columns, which is overwritten.
template <class T>
HWY_INLINE Bidiagonal<T> bidiagonalize(Group<T>& group, Matrix<T> a, Matrix<T> u, Matrix<T> v) {
  const Index n = a.columns;
  const Line<Real<T>> d = group.reals(n), e = group.reals(n);
  const Line<T> left_taus = group.line(n), right_taus = group.line(n - 1);
  for (Index k = 0; k < n; ++k) {
    const Line<T> column = a.column(k).from(k), row = a.row(k).from(k + 1);
    d[k] = make_reflector(column, left_taus[k]);
    if (k + 1 == n) break;
    reflect(column, conj(left_taus[k]), a.from(k, k + 1));
    e[k] = make_reflector(row, right_taus[k]);
    reflect(row, conj(right_taus[k]), a.from(k + 1, k + 1).t());
  }
  e[n - 1] = all<Real<T>>(0);
  multiply_reflectors(group, a, left_taus, 0, u);
  multiply_reflectors(group, a.t(), right_taus, 1, v);
  return {d, e, u, v};
}

/// The rows that a sweep covers in each lane: from `top` to a bottom that all lanes share.
template <class T>
struct Unreduced {
  Vec<T> top, d_top, e_top;
  /// A shifted sweep cannot pass a diagonal element that is all but 0. An unshifted one moves it to the
  /// bottom.
  Mask<T> unshifted;
};

template <class T>
HWY_INLINE Unreduced<T> find_unreduced(Line<T> d, Line<T> e, Index bottom, int sweep) {
  Unreduced<T> block{all_index<T>(bottom), d[bottom], all<T>(0), no_lanes<T>()};
  Vec<T> smallest = hn::Abs(d[bottom]), largest = smallest;
  Mask<T> has_split = no_lanes<T>();
  for (Index i = bottom - 1; i >= 0; --i) {
    has_split = hn::Or(has_split, is_negligible<T>(e[i], d[i], d[i + 1], sweep));
    block.top = hn::IfThenElse(has_split, block.top, all_index<T>(i));
    block.d_top = hn::IfThenElse(has_split, block.d_top, d[i]);
    block.e_top = hn::IfThenElse(has_split, block.e_top, e[i]);
    smallest = hn::IfThenElse(has_split, smallest, hn::Min(smallest, hn::Abs(d[i])));
    largest = hn::IfThenElse(has_split, largest, hn::Max(largest, hn::Max(hn::Abs(d[i]), hn::Abs(e[i]))));
  }
  block.unshifted = smallest <= largest * splat(epsilon<T>);
  return block;
}

/// The smaller singular value of [[f, g], [0, h]], formed without fourth powers.
template <class T>
HWY_INLINE Vec<T> smaller_singular_value(Vec<T> f, Vec<T> g, Vec<T> h) {
  const Vec<T> sum = hn::Abs(f) + hn::Abs(h), difference = hn::Abs(f) - hn::Abs(h);
  const Vec<T> twice_larger =
      hn::Sqrt(hn::MulAdd(sum, sum, g * g)) + hn::Sqrt(hn::MulAdd(difference, difference, g * g));
  return hn::Abs((f + f) * h) / hn::Max(twice_larger, splat(smallest_normal<T>));
}

/// One Golub-Kahan step, or in the unshifted lanes one Demmel-Kahan step, whose exact zeros it keeps exact.
template <class T, class U>
HWY_INLINE void qr_sweep(const Bidiagonal<U>& b, const Unreduced<T>& block, Index bottom) {
  const auto [d, e, u, v] = b;
  const Vec<T> shift = smaller_singular_value<T>(d[bottom - 1], e[bottom - 1], d[bottom]);
  const Vec<T> size = hn::Abs(block.d_top), divisor = hn::IfThenElse(block.unshifted, all<T>(1), block.d_top);
  // The rotation of columns i and i + 1 folds `bulge` into `target`, in the direction of (x, y).
  Vec<T> target = hn::IfThenElse(block.unshifted, block.d_top, (size - shift) * ((size + shift) / divisor));
  Vec<T> bulge = block.e_top, x = target, y = bulge;
  for (Index i = 0; i < bottom; ++i) {
    const Mask<T> active = all_index<T>(i) >= block.top;
    if (!any<T>(active)) continue;
    const Rotation<T> right(x, y, active);
    if (i > 0) {
      const Vec<T> folded = hn::IfThenElseZero(all_index<T>(i) > block.top, right.first(target, bulge));
      e[i - 1] = hn::IfThenElse(active, folded, e[i - 1]);
    }
    const Vec<T> diagonal = right.first(d[i], e[i]), below = right.s * d[i + 1], next = right.c * d[i + 1];
    const Vec<T> beside = hn::IfThenZeroElse(hn::And(active, block.unshifted), right.second(d[i], e[i]));
    const Rotation<T> left(diagonal, below, active);
    d[i] = left.first(diagonal, below);
    d[i + 1] = left.second(beside, next);
    e[i] = left.first(beside, next);
    target = hn::IfThenElse(active, e[i], target);
    bulge = hn::IfThenElse(active, left.s * e[i + 1], bulge);
    const Mask<T> takes_row = hn::And(active, block.unshifted);
    x = hn::IfThenElse(takes_row, next, target);
    y = hn::IfThenElse(takes_row, e[i + 1], bulge);
    e[i + 1] = left.c * e[i + 1];
    right.apply(v.column(i), v.column(i + 1));
    left.apply(u.column(i), u.column(i + 1));
  }
}

/// Settles the singular values from the bottom up, signed and unsorted.
template <class U>
HWY_NOINLINE void diagonalize_bidiagonal(const Group<U>& group, const Bidiagonal<U>& b) {
  using T = Real<U>;
  const Line<T> d = b.d, e = b.e;
  for (Index bottom = d.size - 1; bottom > 0; --bottom) {
    for (int sweep = 0;; ++sweep) {
      const Mask<T> unsettled = hn::Not(is_negligible<T>(e[bottom - 1], d[bottom - 1], d[bottom], sweep));
      if (sweep == max_sweeps) group.report(unsettled, Status::not_converged);
      if (sweep == max_sweeps || !any<T>(unsettled)) break;
      qr_sweep(b, find_unreduced(d, e, bottom, sweep), bottom);
    }
    e[bottom - 1] = all<T>(0);
  }
}

/// Finds a = u·diag(s)·vᵀ for a scaled matrix of any shape, and returns s, signed and unsorted.
template <class T>
HWY_NOINLINE Line<Real<T>> decompose(Group<T>& group, Matrix<T> a, Matrix<T> u, Matrix<T> v) {
  const bool is_wide = a.rows < a.columns;
  const Bidiagonal<T> b = bidiagonalize(group, is_wide ? a.t() : a, is_wide ? v : u, is_wide ? u : v);
  const Columns<T> u_rows(group, b.u.t()), v_rows(group, b.v.t());
  diagonalize_bidiagonal<T>(group, {b.d, b.e, u_rows.from(0, 0).t(), v_rows.from(0, 0).t()});
  u_rows.collect();
  v_rows.collect();
  return b.d;
}

/// Sorts the magnitudes of s into descending order, and the columns with them.
template <class T>
HWY_INLINE void sort_singular_values(Line<Real<T>> s, Matrix<T> u, Matrix<T> v) {
  for (Index k = 0; k < s.size; ++k) s[k] = hn::Neg(hn::Abs(s[k]));
  sort_columns(s, u, v);
  for (Index k = 0; k < s.size; ++k) s[k] = hn::Abs(s[k]);
}

template <class T>
void svd(LaneGroup& operands) {
  using R = Real<T>;
  Group<T> group(operands);
  const Matrix<T> a = group.read(0), u = group.like_output(0), v = group.like_output(2).t();
  const Scaling<R> scaling = normalize(group, a);
  const Line<R> s = decompose(group, a, u, v);
  for (Index k = 0; k < s.size; ++k) {
    const Vec<R> sign = select(s[k] < all<R>(0), all<R>(-1), all<R>(1));
    for (Index i = 0; i < v.rows; ++i) v(i, k) = v(i, k) * sign;
  }
  sort_singular_values(s, u, v);
  scaling.undo(s);
  drop_negative_zeros(u);
  drop_negative_zeros(v);
  group.write(0, u);
  group.write(1, as_column(s));
  group.write(2, v.t());
}

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
