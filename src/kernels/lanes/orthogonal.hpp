#pragma once

#include "kernels/lanes/group.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

// Reflections and rotations. They square their inputs, so a matrix is first scaled to a norm near 1.

/// A sum of squares below this has lost digits to underflow. Its terms are far under ε², and count as 0.
template <class T>
inline constexpr T least_sum_of_squares = smallest_normal<T> / epsilon<T>;

/// Scales a matrix by a power of two, so that its largest element is in [1, 2).
template <class T>
class Scaling {
 public:
  /// Lanes that are not finite are reported and zeroed, so that no iteration meets a NaN.
  HWY_INLINE Scaling(const Group<T>& group, Matrix<T> a) {
    const Mask<T> not_finite = has_non_finite(a);
    group.report(not_finite, Status::not_finite);
    Vec<T> largest = all<T>(0);
    for (Index i = 0; i < a.rows; ++i) {
      for (Index j = 0; j < a.columns; ++j) largest = hn::Max(largest, hn::Abs(a(i, j)));
    }
    largest = hn::IfThenElse(hn::Or(not_finite, largest == all<T>(0)), all<T>(1), largest);
    // At either end of the range the factor is not a normal number, so it is applied in two steps.
    first_ =
        hn::IfThenElse(largest > splat(1 / smallest_normal<T>), all<T>(0.25), subnormal_boost<T>(largest));
    power_ = hn::And(largest * first_, splat(std::numeric_limits<T>::infinity()));
    second_ = all<T>(1) / power_;
    for (Index i = 0; i < a.rows; ++i) {
      for (Index j = 0; j < a.columns; ++j) a(i, j) = hn::IfThenZeroElse(not_finite, apply(a(i, j)));
    }
  }

  HWY_INLINE Vec<T> apply(Vec<T> x) const { return x * first_ * second_; }

  HWY_INLINE void undo(Line<T> x) const {
    const Vec<T> last = all<T>(1) / first_;
    for (Index i = 0; i < x.size; ++i) x[i] = x[i] * power_ * last;
  }

 private:
  Vec<T> first_, second_, power_;
};

/// Finds the reflection I - tau·v·vᵀ that takes x to a multiple of the first axis, and returns the multiple.
/// v replaces x.
template <class T>
HWY_INLINE Vec<T> make_reflector(Line<T> x, Vec<T>& tau) {
  const Vec<T> head = x[0];
  x[0] = all<T>(1);
  tau = all<T>(0);
  if (x.size == 1) return head;
  Vec<T> tail = all<T>(0);
  for (Index i = 1; i < x.size; ++i) tail = hn::MulAdd(x[i], x[i], tail);
  const Mask<T> reflects = tail > splat(least_sum_of_squares<T>);
  const Vec<T> norm = hn::IfThenElse(reflects, hn::Sqrt(hn::MulAdd(head, head, tail)), all<T>(1));
  const Vec<T> multiple = hn::IfThenElse(head < all<T>(0), norm, hn::Neg(norm));
  const Vec<T> scale = hn::IfThenElseZero(reflects, all<T>(1) / (head - multiple));
  for (Index i = 1; i < x.size; ++i) x[i] = x[i] * scale;
  tau = hn::IfThenElseZero(reflects, (multiple - head) / multiple);
  return hn::IfThenElse(reflects, multiple, head);
}

template <class T>
struct Reflection {
  Vec<T> tau;
  Line<T> v;
  Matrix<T> a;

  template <int width>
  HWY_INLINE void run(Index begin) const {
    const Matrix<T> chunk = a.from(0, begin);
    Vec<T> sums[width];
    OARLOCK_UNROLL for (int j = 0; j < width; ++j) sums[j] = chunk(0, j);
    for (Index i = 1; i < v.size; ++i) {
      OARLOCK_UNROLL for (int j = 0; j < width; ++j) sums[j] = hn::MulAdd(v[i], chunk(i, j), sums[j]);
    }
    OARLOCK_UNROLL for (int j = 0; j < width; ++j) sums[j] = sums[j] * tau;
    for (Index i = 0; i < v.size; ++i) {
      const Vec<T> weight = v[i];
      OARLOCK_UNROLL for (int j = 0; j < width; ++j) chunk(i, j) =
          hn::NegMulAdd(weight, sums[j], chunk(i, j));
    }
  }
};

/// a = (I - tau·v·vᵀ)·a
template <class T>
HWY_NOINLINE void reflect(const Line<T>& v, const Vec<T>& tau, const Matrix<T>& a) {
  if (v.size > 1) in_chunks(a.columns, Reflection<T>{tau, v, a});
}

/// Sets q to the product of the reflectors in the columns of `vectors`, which begin `offset` rows below the
/// diagonal.
template <class T>
void multiply_reflectors(Matrix<T> vectors, Line<T> taus, Index offset, Matrix<T> q) {
  if (q.rows == 0) return;
  set_identity(q);
  for (Index k = taus.size - 1; k >= 0; --k)
    reflect(vectors.column(k).from(k + offset), taus[k], q.from(k + offset, k + offset));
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

  HWY_INLINE Vec<T> first(Vec<T> x, Vec<T> y) const { return hn::MulAdd(c, x, s * y); }
  HWY_INLINE Vec<T> second(Vec<T> x, Vec<T> y) const { return hn::NegMulAdd(s, x, c * y); }

  HWY_INLINE void apply(Line<T> x, Line<T> y) const {
    for (Index i = 0; i < x.size; ++i) {
      const Vec<T> old_x = x[i], old_y = y[i];
      x[i] = first(old_x, old_y);
      y[i] = second(old_x, old_y);
    }
  }
};

/// Sweeps for one eigenvalue or singular value. Two or three are usual.
inline constexpr int max_sweeps = 90;

/// Whether an off-diagonal element may be dropped. Judging it by its neighbours keeps the small values of a
/// graded matrix accurate. If convergence is slow, it is judged by the norm.
template <class T>
HWY_INLINE Mask<T> is_negligible(Vec<T> e, Vec<T> before, Vec<T> after, int sweep) {
  const Vec<T> floor = splat(sweep < 10 ? epsilon<T> * epsilon<T> : epsilon<T>);
  return hn::Abs(e) <= hn::MulAdd(hn::Abs(before) + hn::Abs(after), splat(epsilon<T> / 2), floor);
}

/// Sorts `keys` into ascending order, and the columns of u and v with them, by Batcher's merge exchange.
template <class T>
void sort_columns(Line<T> keys, Matrix<T> u, Matrix<T> v) {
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
