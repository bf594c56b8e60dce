#pragma once

#include <complex>
#include <limits>

#include "kernels/simd.hpp"

// The arithmetic of one element of each matrix in a group, in the same words for real and complex types.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

template <class V>
struct Complex {
  V re, im;
};

template <class T>
using Real = decltype(std::real(T()));
template <class T>
inline constexpr bool is_complex = !std::is_same_v<T, Real<T>>;
template <class T>
using Reals = Vec<Real<T>>;
template <class T>
using Element = std::conditional_t<is_complex<T>, Complex<Reals<T>>, Reals<T>>;
template <class T>
using Mask = hn::Mask<Tag<Real<T>>>;

template <class T>
inline constexpr Real<T> epsilon = std::numeric_limits<Real<T>>::epsilon();
template <class T>
inline constexpr Real<T> smallest_normal = std::numeric_limits<Real<T>>::min();
template <class T>
inline constexpr Real<T> largest_finite = std::numeric_limits<Real<T>>::max();

template <class T>
HWY_INLINE Element<T> from_real(Reals<T> x) {
  if constexpr (is_complex<T>) {
    return {x, splat(Real<T>{0})};
  } else {
    return x;
  }
}
template <class T>
HWY_INLINE Element<T> all(double value) {
  return from_real<T>(splat(static_cast<Real<T>>(value)));
}
template <class T>
HWY_INLINE Reals<T> all_index(Index index) {
  return splat(static_cast<Real<T>>(index));
}
template <class T>
HWY_INLINE Mask<T> no_lanes() {
  return hn::FirstN(Tag<Real<T>>(), 0);
}
template <class T>
HWY_INLINE bool any(Mask<T> mask) {
  return !hn::AllFalse(Tag<Real<T>>(), mask);
}

// Real elements.

// clang-format off
template <class V> HWY_INLINE V real(V x) { return x; }
template <class V> HWY_INLINE V conj(V x) { return x; }
template <class V> HWY_INLINE V negate(V x) { return hn::Neg(x); }
/// What pivoting compares.
template <class V> HWY_INLINE V size_of(V x) { return hn::Abs(x); }
template <class V> HWY_INLINE V largest_part(V x) { return hn::Abs(x); }
template <class V> HWY_INLINE auto is_nan(V x) { return hn::IsNaN(x); }
template <class V> HWY_INLINE auto is_finite(V x) { return hn::Abs(x) <= splat(largest_finite<hn::TFromV<V>>); }
template <class M, class V> HWY_INLINE V select(M mask, V yes, V no) { return hn::IfThenElse(mask, yes, no); }
/// sum + a·b
template <class V> HWY_INLINE V plus_product(V sum, V a, V b) { return hn::MulAdd(a, b, sum); }
/// sum + conj(a)·b
template <class V> HWY_INLINE V plus_inner(V sum, V a, V b) { return hn::MulAdd(a, b, sum); }
/// sum - a·b
template <class V> HWY_INLINE V minus_product(V sum, V a, V b) { return hn::NegMulAdd(a, b, sum); }
/// sum + |x|²
template <class V> HWY_INLINE V plus_square(V sum, V x) { return hn::MulAdd(x, x, sum); }

// Complex elements.

template <class V> HWY_INLINE V real(Complex<V> x) { return x.re; }
template <class V> HWY_INLINE Complex<V> conj(Complex<V> x) { return {x.re, hn::Neg(x.im)}; }
template <class V> HWY_INLINE Complex<V> negate(Complex<V> x) { return {hn::Neg(x.re), hn::Neg(x.im)}; }
template <class V> HWY_INLINE V size_of(Complex<V> x) { return hn::Abs(x.re) + hn::Abs(x.im); }
template <class V> HWY_INLINE V largest_part(Complex<V> x) { return hn::Max(hn::Abs(x.re), hn::Abs(x.im)); }
template <class V> HWY_INLINE auto is_nan(Complex<V> x) { return hn::Or(is_nan(x.re), is_nan(x.im)); }
template <class V> HWY_INLINE auto is_finite(Complex<V> x) { return hn::And(is_finite(x.re), is_finite(x.im)); }
template <class V> HWY_INLINE Complex<V> operator+(Complex<V> a, Complex<V> b) { return {a.re + b.re, a.im + b.im}; }
template <class V> HWY_INLINE Complex<V> operator-(Complex<V> a, Complex<V> b) { return {a.re - b.re, a.im - b.im}; }
template <class V> HWY_INLINE Complex<V> operator*(Complex<V> a, V b) { return {a.re * b, a.im * b}; }
template <class V> HWY_INLINE Complex<V> operator/(Complex<V> a, V b) { return {a.re / b, a.im / b}; }
// clang-format on

template <class V>
HWY_INLINE Complex<V> operator*(Complex<V> a, Complex<V> b) {
  return {hn::MulSub(a.re, b.re, a.im * b.im), hn::MulAdd(a.re, b.im, a.im * b.re)};
}
template <class M, class V>
HWY_INLINE Complex<V> select(M mask, Complex<V> yes, Complex<V> no) {
  return {select(mask, yes.re, no.re), select(mask, yes.im, no.im)};
}
template <class V>
HWY_INLINE Complex<V> plus_product(Complex<V> sum, V a, Complex<V> b) {
  return {hn::MulAdd(a, b.re, sum.re), hn::MulAdd(a, b.im, sum.im)};
}
template <class V>
HWY_INLINE Complex<V> minus_product(Complex<V> sum, V a, Complex<V> b) {
  return {hn::NegMulAdd(a, b.re, sum.re), hn::NegMulAdd(a, b.im, sum.im)};
}
template <class V>
HWY_INLINE Complex<V> plus_inner(Complex<V> sum, Complex<V> a, Complex<V> b) {
  sum = plus_product(sum, a.re, b);
  return {hn::MulAdd(a.im, b.im, sum.re), hn::NegMulAdd(a.im, b.re, sum.im)};
}
template <class V>
HWY_INLINE Complex<V> minus_product(Complex<V> sum, Complex<V> a, Complex<V> b) {
  sum = minus_product(sum, a.re, b);
  return {hn::MulAdd(a.im, b.im, sum.re), hn::NegMulAdd(a.im, b.re, sum.im)};
}
template <class V>
HWY_INLINE V plus_square(V sum, Complex<V> x) {
  return plus_square(plus_square(sum, x.re), x.im);
}

/// The power of two that makes a subnormal number normal, and 1 for any other.
template <class T>
HWY_INLINE Vec<T> subnormal_boost(Vec<T> x) {
  return select(hn::Abs(x) < splat(smallest_normal<T>), splat(1 / epsilon<T>), all<T>(1));
}

/// The power of two at or below a normal number's magnitude.
template <class T>
HWY_INLINE Vec<T> power_below(Vec<T> x) {
  return hn::And(x, splat(std::numeric_limits<T>::infinity()));
}

/// 1/x, for an x whose square is in range.
template <class T>
HWY_INLINE Element<T> reciprocal(Element<T> x) {
  if constexpr (is_complex<T>) {
    return conj(x) * (all<Real<T>>(1) / plus_square(all<Real<T>>(0), x));
  } else {
    return all<T>(1) / x;
  }
}

/// Division as two products, the first of which keeps the divisor's reciprocal in range.
template <class T>
struct Reciprocal {
  HWY_INLINE void set(Element<T> divisor) {
    using R = Real<T>;
    if constexpr (is_complex<T>) {
      const Vec<R> size = hn::Max(largest_part(divisor), splat(smallest_normal<R>));
      boost = all<R>(0.5) / power_below<R>(hn::Min(size, splat(largest_finite<R> / 8)));
    } else {
      boost = subnormal_boost<T>(divisor);
    }
    rest = reciprocal<T>(divisor * boost);
  }
  HWY_INLINE Element<T> times(Element<T> x) const { return x * boost * rest; }

  Reals<T> boost;
  Element<T> rest;
};

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
