#pragma once

#include "kernels/lanes/orthogonal.hpp"

// Eigenvalues and right eigenvectors of real matrices, by Francis's double-shift QR. A matrix that LAPACK
// would permute or balance, or that is slow to converge, is reported as not converged, for LAPACK to take
// over.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

/// Where some row, without its diagonal element, is all but 0 beside its column, or the other way round.
template <class T>
HWY_INLINE Mask<T> needs_balancing(Matrix<T> a) {
  Mask<T> found = no_lanes<T>();
  for (Index i = 0; i < a.rows; ++i) {
    Vec<T> row = all<T>(0), column = all<T>(0);
    for (Index j = 0; j < a.rows; ++j) {
      if (j == i) continue;
      row = row + hn::Abs(a(i, j));
      column = column + hn::Abs(a(j, i));
    }
    const Vec<T> least = hn::MulAdd(hn::Max(row, column), all<T>(0x1p-6), splat(epsilon<T>));
    found = hn::Or(found, hn::Min(row, column) <= least);
  }
  return found;
}

/// a = z·h·zᵀ, with h in a's place.
template <class T>
HWY_INLINE void reduce_to_hessenberg(Group<T>& group, Matrix<T> a, Matrix<T> z) {
  const Line<T> taus = group.line(a.rows - 1), below = group.line(a.rows - 1);
  for (Index k = 0; k < taus.size; ++k) {
    const Line<T> v = a.column(k).from(k + 1);
    below[k] = make_reflector(v, taus[k]);
    reflect(v, taus[k], a.from(k + 1, k + 1));
    reflect(v, taus[k], a.from(0, k + 1).t());
  }
  multiply_reflectors(group, a, taus, 1, z);
  for (Index k = 0; k < taus.size; ++k) {
    fill(a.column(k).from(k + 2), all<T>(0));
    a(k + 1, k) = below[k];
  }
}

/// The eigenvalues of the 2×2 block that ends at (k, k). Real ones are `far` and `near` from h(k, k), and
/// complex ones are `far` ± i·`imaginary`.
template <class T>
struct BlockValues {
  HWY_INLINE BlockValues(Matrix<T> h, Index k) {
    const Vec<T> half_gap = (h(k - 1, k - 1) - h(k, k)) * all<T>(0.5), product = h(k - 1, k) * h(k, k - 1);
    const Vec<T> square = hn::MulAdd(half_gap, half_gap, product), root = hn::Sqrt(hn::Abs(square));
    const Mask<T> is_pair = square < all<T>(0);
    imaginary = hn::IfThenElseZero(is_pair, root);
    far = half_gap + hn::IfThenZeroElse(is_pair, select(half_gap < all<T>(0), hn::Neg(root), root));
    const Mask<T> are_alike = hn::Or(is_pair, far == all<T>(0));
    near = select(are_alike, far, hn::Neg(product) / select(are_alike, all<T>(1), far));
  }

  Vec<T> far, near, imaginary;
};

/// One step on rows [top, bottom] of the working lanes, where each has its own top.
template <class T>
HWY_INLINE void francis_sweep(Matrix<T> h, Matrix<T> z, Index bottom, Mask<T> working, int sweep) {
  const Vec<T> zero = all<T>(0);
  const BlockValues<T> block(h, bottom);
  Vec<T> shift = h(bottom, bottom) + block.near, imaginary = block.imaginary;
  if (sweep % 10 == 9) {
    // An arbitrary shift breaks a cycle.
    imaginary = (hn::Abs(h(bottom, bottom - 1)) + hn::Abs(h(bottom - 1, bottom - 2))) * all<T>(0.7);
    shift = h(bottom, bottom) + imaginary;
  }
  Vec<T> top = zero;
  for (Index k = 1; k < bottom; ++k) top = select(h(k, k - 1) == zero, all_index<T>(k), top);
  for (Index k = 0; k < bottom; ++k) {
    const Mask<T> starts = hn::And(working, top == all_index<T>(k)),
                  chases = hn::And(working, top < all_index<T>(k));
    if (!any<T>(hn::Or(starts, chases))) continue;
    Vec<T> elements[3] = {zero, zero, zero}, tau;
    const Line<T> v{elements, HWY_MIN(3, bottom - k + 1), 1};
    if (v.size == 3) {
      const Vec<T> gap = h(k, k) - shift, below = h(k + 1, k);
      v[0] = hn::MulAdd(gap, gap, hn::MulAdd(imaginary, imaginary, h(k, k + 1) * below));
      v[1] = below * (gap + (h(k + 1, k + 1) - shift));
      v[2] = below * h(k + 2, k + 1);
    }
    for (Index i = 0; i < v.size; ++i)
      v[i] = select(starts, v[i], k > 0 ? select(chases, h(k + i, k - 1), zero) : zero);
    const Vec<T> folded = make_reflector(v, tau);
    for (Index i = 0; k > 0 && i < v.size; ++i)
      h(k + i, k - 1) = select(chases, i == 0 ? folded : zero, h(k + i, k - 1));
    Matrix<T> above = h.from(0, k);
    above.rows = HWY_MIN(k + 3, bottom) + 1;
    reflect(v, tau, h.from(k, k));
    reflect(v, tau, above.t());
    reflect(v, tau, z.from(0, k).t());
  }
}

/// Leaves blocks of order 1 and 2 on the diagonal. Returns the lanes that it gave up on.
template <class T>
HWY_INLINE Mask<T> reduce_to_blocks(Matrix<T> h, Matrix<T> z, Mask<T> given_up) {
  constexpr int patience = 30;
  for (Index bottom = h.rows - 1; bottom > 1; --bottom) {
    Mask<T> working = hn::Not(given_up);
    for (int sweep = 0;; ++sweep) {
      for (Index k = 1; k <= bottom; ++k) {
        const Mask<T> splits = is_negligible<T>(h(k, k - 1), h(k - 1, k - 1), h(k, k), 0);
        h(k, k - 1) = hn::IfThenZeroElse(hn::And(working, splits), h(k, k - 1));
      }
      working = hn::AndNot(hn::Or(h(bottom, bottom - 1) == all<T>(0), h(bottom - 1, bottom - 2) == all<T>(0)),
                           working);
      if (sweep == patience) given_up = hn::Or(given_up, working);
      if (sweep == patience || !any<T>(working)) break;
      francis_sweep(h, z, bottom, working, sweep);
    }
  }
  return given_up;
}

template <class T>
HWY_INLINE Matrix<std::complex<T>> as_complex(Group<T>& group, Matrix<T> a) {
  const auto result = group.template matrix<std::complex<T>>(a.rows, a.columns);
  for (Index i = 0; i < a.rows; ++i) {
    for (Index j = 0; j < a.columns; ++j) result(i, j) = {a(i, j), all<T>(0)};
  }
  return result;
}

/// (x, y) = (x·c + y·s, y·conj(c) - x·s)
template <class C>
HWY_INLINE void turn(Line<C> x, Line<C> y, Element<C> c, Reals<C> s) {
  for (Index i = 0; i < x.size; ++i) {
    const Element<C> old_x = x[i], old_y = y[i];
    x[i] = plus_product(old_x * c, s, old_y);
    y[i] = minus_product(old_y * conj(c), s, old_x);
  }
}

/// Turns each block of order 2 in t, which is a copy of h, into a triangle.
template <class T, class C>
HWY_INLINE void split_blocks(Matrix<T> h, Matrix<C> t, Matrix<C> z) {
  for (Index k = 1; k < h.rows; ++k) {
    const Vec<T> below = h(k, k - 1);
    const Mask<T> is_block = hn::Not(below == all<T>(0));
    if (!any<T>(is_block)) continue;
    const BlockValues<T> block(h, k);
    const Element<C> offset = select(is_block, Element<C>{block.far, block.imaginary}, all<C>(1));
    const Vec<T> scale = reciprocal<T>(hn::Sqrt(plus_square(below * below, offset)));
    turn(t.column(k - 1), t.column(k), offset * scale, below * scale);
    turn(t.row(k - 1), t.row(k), conj(offset) * scale, below * scale);
    turn(z.column(k - 1), z.column(k), offset * scale, below * scale);
  }
}

/// Gives a vector a norm of 1, and makes it real, or else its largest element. Returns where that failed.
template <class C>
HWY_INLINE Mask<C> standardize(Line<C> v, Mask<C> is_real) {
  using T = Real<C>;
  Vec<T> total = all<T>(0), largest = total, place = total;
  Element<C> phase = all<C>(1);
  for (Index i = 0; i < v.size; ++i) {
    v[i].im = hn::IfThenZeroElse(is_real, v[i].im);
    const Vec<T> square = plus_square(all<T>(0), v[i]);
    phase = select(square > largest, conj(v[i]), phase);
    place = select(square > largest, all_index<T>(i), place);
    largest = hn::Max(largest, square);
    total = total + square;
  }
  phase = select(is_real, all<C>(1), phase / hn::Sqrt(largest)) / hn::Sqrt(total);
  for (Index i = 0; i < v.size; ++i) {
    v[i] = v[i] * phase;
    v[i].im = hn::IfThenZeroElse(place == all_index<T>(i), v[i].im);
  }
  return hn::Not(hn::And(is_finite(total), total > all<T>(0.25)));
}

template <class T, class C>
HWY_INLINE void find_vectors(Group<T>& group, Matrix<T> h, Matrix<T> real_z, Line<C> values,
                             Matrix<C> vectors) {
  const Matrix<C> t = as_complex(group, h), z = as_complex(group, real_z);
  const Line<C> x = group.template line<C>(values.size);
  split_blocks(h, t, z);
  for (Index j = 0; j < values.size; ++j) {
    const Vec<T> least = hn::Max(size_of(values[j]), splat(epsilon<T>)) * splat(epsilon<T>);
    x[j] = all<C>(1);
    for (Index i = j - 1; i >= 0; --i) {
      Element<C> sum = all<C>(0);
      for (Index k = i + 1; k <= j; ++k) sum = minus_product(sum, t(i, k), x[k]);
      const Element<C> gap = values[i] - values[j];
      Reciprocal<C> inverse;
      inverse.set(select(size_of(gap) < least, from_real<C>(least), gap));
      x[i] = inverse.times(sum);
    }
    const Line<C> v = vectors.column(j);
    for (Index i = 0; i < v.size; ++i) {
      Element<C> sum = all<C>(0);
      for (Index k = 0; k <= j; ++k) sum = minus_product(sum, z(i, k), x[k]);
      v[i] = negate(sum);
    }
    group.report(standardize(v, values[j].im == all<T>(0)), Status::not_converged);
    for (Index i = 0; j > 0 && i < v.size; ++i)
      v[i] = select(values[j].im < all<T>(0), conj(vectors(i, j - 1)), v[i]);
  }
}

template <class T>
void eig(LaneGroup& operands) {
  using C = std::complex<T>;
  Group<T> group(operands);
  const Matrix<T> h = group.read(0);
  const Index n = h.rows;
  const Matrix<C> vectors = group.template like_output<C>(1);
  const Matrix<T> z = group.matrix(vectors.rows, n);
  const Line<C> values = group.template line<C>(n);
  const Scaling<T> scaling = normalize(group, h);
  const Mask<T> is_unbalanced = needs_balancing(h);
  reduce_to_hessenberg(group, h, z);
  group.report(reduce_to_blocks(h, z, is_unbalanced), Status::not_converged);
  for (Index k = 0; k < n; ++k) values[k] = {h(k, k), all<T>(0)};
  for (Index k = 1; k < n; ++k) {
    const Mask<T> stands_alone = h(k, k - 1) == all<T>(0);
    const BlockValues<T> block(h, k);
    values[k - 1] = select(stands_alone, values[k - 1], Element<C>{h(k, k) + block.far, block.imaginary});
    values[k] = select(stands_alone, values[k], Element<C>{h(k, k) + block.near, hn::Neg(block.imaginary)});
  }
  if (vectors.rows > 0) find_vectors(group, h, z, values, vectors);
  scaling.undo(values);
  drop_negative_zeros(as_column(values));
  drop_negative_zeros(vectors);
  group.write(0, as_column(values));
  group.write(1, vectors);
}

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
