#pragma once

#include <bit>
#include <limits>
#include <numbers>

#include "kernels/math.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// x^y for one y, as exp(y·ln x). exp magnifies the error of its argument by as much as 745, so that is
/// carried in two parts.
template <class T>
class Power {
  using V = Vec<T>;
  using C = MathConstants<T>;
  using Bits = std::make_unsigned_t<typename C::Bits>;
  using Limits = std::numeric_limits<T>;

 public:
  /// The exponent is not 0.
  HWY_INLINE explicit Power(T exponent)
      : exponent_(exponent),
        of_zero_(exponent > 0   ? 0
                 : exponent < 0 ? Limits::infinity()
                                : exponent),
        of_infinity_(exponent > 0   ? Limits::infinity()
                     : exponent < 0 ? 0
                                    : exponent),
        is_whole_(std::trunc(exponent) == exponent),
        is_odd_(is_whole_ && std::trunc(exponent / 2) != exponent / 2) {}

  HWY_INLINE V operator()(V x) const {
    const V magnitude = hn::Abs(x);
    const V infinity = splat(Limits::infinity());
    const Pair logarithm = log(magnitude);
    const Pair power = product(logarithm, {splat(exponent_), splat<T>(0)});
    // Past this the result is 0 or infinite, and the low part may be large or NaN.
    const auto in_range = hn::Abs(power.high) < splat(-C::exp_underflow);
    V result = Math<T>::exp(power.high, hn::IfThenElseZero(in_range, power.low));
    result = hn::IfThenElse(magnitude == splat<T>(1), magnitude, result);
    result = hn::IfThenElse(magnitude == splat<T>(0), splat(of_zero_), result);
    if (!is_whole_) result = hn::IfThenElse(x < splat<T>(0), splat(Limits::quiet_NaN()), result);
    result = hn::IfThenElse(magnitude == infinity, splat(of_infinity_), result);
    if (is_odd_) result = hn::CopySign(result, x);
    return hn::IfThenElse(hn::IsNaN(x), x, result);
  }

  /// ln x, with the special values of `std::log`.
  static HWY_INLINE V logarithm(V x) {
    const Pair parts = log(hn::Abs(x));
    V result = hn::IfThenElse(hn::IsFinite(x), parts.high + parts.low, x);
    result = hn::IfThenElse(x == splat<T>(0), splat(-Limits::infinity()), result);
    return hn::IfThenElse(x < splat<T>(0), splat(Limits::quiet_NaN()), result);
  }

 private:
  struct Pair {
    V high;
    V low;
  };

  static HWY_INLINE Pair product(Pair a, Pair b) {
    const V high = a.high * b.high;
    return {high, fma(a.high, b.low, fma(a.low, b.high, fma(a.high, b.high, hn::Neg(high))))};
  }

  /// a is 0 or the larger.
  static HWY_INLINE Pair sum(Pair a, Pair b) {
    const V high = a.high + b.high;
    return {high, (a.high - high + b.high) + (a.low + b.low)};
  }

  static HWY_INLINE Pair log(V x) {
    // x = 2^e·m, with m in [√½, √2).
    const hn::RebindToUnsigned<Tag<T>> words;
    constexpr T unit = Bits{1} << C::mantissa_bits;
    constexpr auto root_half = std::bit_cast<Bits>(std::numbers::sqrt2_v<T> / 2);
    const auto is_subnormal = x < splat(Limits::min());
    const auto bits = hn::BitCast(words, hn::IfThenElse(is_subnormal, x * splat(unit), x)) +
                      hn::Set(words, std::bit_cast<Bits>(T{1}) - root_half);
    const V m = hn::BitCast(Tag<T>(),
                            (bits & hn::Set(words, static_cast<Bits>(unit) - 1)) + hn::Set(words, root_half));
    const V e = hn::Or(hn::BitCast(Tag<T>(), hn::ShiftRight<C::mantissa_bits>(bits)), splat(unit)) -
                hn::IfThenElse(is_subnormal, splat(unit + C::exponent_bias + C::mantissa_bits),
                               splat(unit + C::exponent_bias));

    // ln m = 2s + 2s³/3 + 2s⁵/5 + ..., for s = (m - 1) / (m + 1).
    const V above = m - splat<T>(1);
    const V inverse = splat<T>(1) / (m + splat<T>(1));
    const V s_high = above * inverse;
    const Pair s{s_high, fma(hn::Neg(s_high), above, fma(s_high, splat<T>(-2), above)) * inverse};
    const Pair square = product(s, s);
    constexpr int last_term = sizeof(T) == 4 ? 6 : 12;
    V later = splat(T{2} / (2 * last_term + 1));
    OARLOCK_UNROLL
    for (int term = last_term - 1; term >= 2; --term)
      later = fma(later, square.high, splat(T{2} / (2 * term + 1)));
    const V two_thirds = splat(T{2} / 3);
    const V its_rounding = fma(two_thirds, splat<T>(-3), splat<T>(2)) * splat(T{1} / 3);
    const Pair factor = sum({two_thirds, its_rounding}, {later * square.high, splat<T>(0)});
    const Pair of_m = sum({s.high + s.high, s.low + s.low}, product(product(square, s), factor));
    return sum(product({e, splat<T>(0)}, {splat(std::numbers::ln2_v<T>), splat(C::ln2_low)}), of_m);
  }

  T exponent_;
  T of_zero_;
  T of_infinity_;
  bool is_whole_;
  bool is_odd_;
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
