#pragma once

#include "kernels/lanes/lone.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

// Reflections and rotations. They square their inputs, so a matrix is first scaled to a norm near 1.

/// A sum of squares below this has lost digits to underflow. Its terms are far under ε², and count as 0.
template <class T>
inline constexpr T least_sum_of_squares = smallest_normal<T> / epsilon<T>;

/// A power of two that brought a matrix's largest element into [1, 2).
template <class T>
struct Scaling {
  template <class E>
  HWY_INLINE E apply(E x) const {
    return x * first * second;
  }

  template <class U>
  HWY_INLINE void undo(Line<U> x) const {
    const Vec<T> last = reciprocal<T>(first);
    for (Index i = 0; i < x.size; ++i) x[i] = x[i] * power * last;
  }

  /// At either end of the range the factor is not a normal number, so it is applied in two steps.
  Vec<T> first, second;
  Vec<T> power;  ///< 1/second
};

/// Lanes that are not finite are reported and zeroed, so that no iteration meets a NaN.
template <class T>
HWY_INLINE Scaling<Real<T>> normalize(const Group<T>& group, Matrix<T> a) {
  using R = Real<T>;
  Mask<T> not_finite = no_lanes<T>();
  Vec<R> largest = all<R>(0);
  for (Index i = 0; i < a.rows; ++i) {
    for (Index j = 0; j < a.columns; ++j) {
      not_finite = hn::Or(not_finite, hn::Not(is_finite(a(i, j))));
      largest = hn::Max(largest, largest_part(a(i, j)));
    }
  }
  group.report(not_finite, Status::not_finite);
  largest = select(hn::Or(not_finite, largest == all<R>(0)), all<R>(1), largest);
  const Vec<R> first =
      select(largest > splat(1 / smallest_normal<R>), all<R>(0.25), subnormal_boost<R>(largest));
  const Vec<R> power = power_below<R>(largest * first);
  const Scaling<R> scaling{first, reciprocal<R>(power), power};
  for (Index i = 0; i < a.rows; ++i) {
    for (Index j = 0; j < a.columns; ++j) a(i, j) = select(not_finite, all<T>(0), scaling.apply(a(i, j)));
  }
  return scaling;
}

/// Finds the H = I - tau·v·vᴴ whose adjoint takes x to a real multiple of the first axis, and returns the
/// multiple. v replaces x.
template <class T>
HWY_INLINE Reals<T> make_reflector(Line<T> x, Element<T>& tau) {
  using R = Real<T>;
  const Element<T> head = x[0];
  x[0] = all<T>(1);
  tau = all<T>(0);
  if (x.size == 1 && !is_complex<T>) return real(head);
  Vec<R> tail = all<R>(0);
  if constexpr (is_complex<T>) tail = head.im * head.im;
  for (Index i = 1; i < x.size; ++i) tail = plus_square(tail, x[i]);
  const Mask<T> reflects = tail > splat(least_sum_of_squares<R>);
  const Vec<R> norm = select(reflects, hn::Sqrt(plus_square(tail, real(head))), all<R>(1));
  const Vec<R> multiple = select(real(head) < all<R>(0), norm, hn::Neg(norm));
  const Element<T> scale = select(reflects, reciprocal<T>(head - from_real<T>(multiple)), all<T>(0));
  for (Index i = 1; i < x.size; ++i) x[i] = x[i] * scale;
  tau = select(reflects, (from_real<T>(multiple) - head) / multiple, all<T>(0));
  return select(reflects, multiple, real(head));
}

template <class T>
struct Reflection {
  Element<T> tau;
  Line<T> v;
  Matrix<T> a;

  template <int width>
  HWY_INLINE void run(Index begin) const {
    const Matrix<T> chunk = a.from(0, begin);
    Element<T> sums[width];
    OARLOCK_UNROLL for (int j = 0; j < width; ++j) sums[j] = chunk(0, j);
    for (Index i = 1; i < v.size; ++i) {
      OARLOCK_UNROLL for (int j = 0; j < width; ++j) sums[j] = plus_inner(sums[j], v[i], chunk(i, j));
    }
    OARLOCK_UNROLL for (int j = 0; j < width; ++j) sums[j] = sums[j] * tau;
    for (Index i = 0; i < v.size; ++i) {
      const Element<T> weight = v[i];
      OARLOCK_UNROLL for (int j = 0; j < width; ++j) chunk(i, j) =
          minus_product(chunk(i, j), weight, sums[j]);
    }
  }
};

/// a = (I - tau·v·vᴴ)·a
template <class T>
HWY_NOINLINE void reflect(const Line<T>& v, const Element<T>& tau, const Matrix<T>& a) {
  if (v.size > 1 || is_complex<T>) in_chunks<T>(a.columns, Reflection<T>{tau, v, a});
}

/// Sets q to the product of the reflectors in the columns of `vectors`, which begin `offset` rows below the
/// diagonal.
template <class T>
void multiply_reflectors(Group<T> group, Matrix<T> vectors, Line<T> taus, Index offset, Matrix<T> q) {
  if (q.rows == 0) return;
  set_identity(q);
  const Columns<T> columns(group, q);
  for (Index k = taus.size - 1; k >= 0; --k)
    reflect(vectors.column(k).from(k + offset), taus[k], columns.from(k + offset, k + offset));
  columns.collect();
}

template <class T>
struct Rotation {
  Vec<T> c, s;

  /// Takes (x, y) to the first axis in the active lanes, and is the identity in the others.
  HWY_INLINE Rotation(Vec<T> x, Vec<T> y, Mask<T> active) {
    const Vec<T> square = hn::MulAdd(x, x, y * y), least = splat(least_sum_of_squares<T>);
    const Mask<T> turns = hn::And(active, square > least);
    const Vec<T> scale = all<T>(1) / hn::Sqrt(hn::Max(square, least));
    c = hn::IfThenElse(turns, x * scale, all<T>(1));
    s = hn::IfThenElseZero(turns, y * scale);
  }

  template <class E>
  HWY_INLINE E first(E x, E y) const {
    return plus_product(y * s, c, x);
  }
  template <class E>
  HWY_INLINE E second(E x, E y) const {
    return minus_product(y * c, s, x);
  }

  template <class U>
  HWY_INLINE void apply(Line<U> x, Line<U> y) const {
    for (Index i = 0; i < x.size; ++i) {
      const Element<U> old_x = x[i], old_y = y[i];
      x[i] = first(old_x, old_y);
      y[i] = second(old_x, old_y);
    }
  }
};

/// Sweeps for one eigenvalue or singular value. Two or three are usual.
inline constexpr int max_sweeps = 90;

/// Whether an off-diagonal element may be dropped. Judging it by its neighbours keeps the small values of a
/// graded matrix accurate. If convergence is slow, it is judged by the norm. Between two equal values it may
/// never get below a few roundings, as the shift is no more exact, so in the end those are allowed too.
template <class T>
HWY_INLINE Mask<T> is_negligible(Vec<T> e, Vec<T> before, Vec<T> after, int sweep) {
  const Vec<T> floor = splat(sweep < 10 ? epsilon<T> * epsilon<T> : epsilon<T>);
  const Vec<T> share = splat(epsilon<T> / 2 * static_cast<T>(HWY_MAX(1, (sweep - 20) / 4)));
  return hn::Abs(e) <= hn::MulAdd(hn::Abs(before) + hn::Abs(after), share, floor);
}

/// Sorts `keys` into ascending order, and the columns of u and v with them, by Batcher's merge exchange.
template <class T>
void sort_columns(Line<Real<T>> keys, Matrix<T> u, Matrix<T> v) {
  Index top = 1;
  while (2 * top < keys.size) top *= 2;
  for (Index bit = top; bit > 0; bit /= 2) {
    for (Index limit = top, gap = bit, wanted = 0; gap > 0; gap = limit - bit, limit /= 2, wanted = bit) {
      for (Index i = 0; i + gap < keys.size; ++i) {
        if ((i & bit) != wanted) continue;
        const Mask<T> swaps = keys[i + gap] < keys[i];
        swap_where(swaps, keys.from(i).first(1), keys.from(i + gap).first(1));
        swap_where(swaps, u.column(i), u.column(i + gap));
        swap_where(swaps, v.column(i), v.column(i + gap));
      }
    }
  }
}

/// A lane that waits for its neighbours is rotated by the identity, which can turn -0 into 0. Doing that to
/// every lane keeps the bits independent of the neighbours.
template <class T>
void drop_negative_zeros(Matrix<T> a) {
  for (Index i = 0; i < a.rows; ++i) {
    for (Index j = 0; j < a.columns; ++j) a(i, j) = a(i, j) + all<T>(0);
  }
}

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
