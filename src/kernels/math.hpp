#pragma once

// Elementary functions from operations that IEEE 754 defines exactly, so that every instruction set gives the
// same bits. Min and Max are avoided because CPUs disagree on their NaNs. tools/fit_polynomials.py made the
// coefficients.

#include <array>
#include <cstddef>
#include <numbers>

#include "kernels/simd.hpp"
#include "oarlock/activation.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

template <class T>
struct MathConstants;

template <>
struct MathConstants<float> {
  using Bits = std::int32_t;
  static constexpr int mantissa_bits = 23;
  static constexpr int exponent_bias = 127;
  static constexpr float ln2_low = -1.90465430e-9F;  // ln 2, less its nearest float
  static constexpr float exp_underflow = -104;
  static constexpr float exp_overflow = 89;
  static constexpr float tanh_is_one = 10;
  static constexpr float tail_underflow = 12.9F;
  static constexpr std::array<float, 5> exp_remainder{0.00139262034F, 0.00836319488F, 0.0416665545F,
                                                      0.166665769F, 0.5F};
  static constexpr std::array<float, 7> erf_remainder{7.87587506e-5F, -0.000801686429F, 0.00518908742F,
                                                      -0.026854212F,  0.112835947F,     -0.376126267F,
                                                      0.128379166F};
  static constexpr std::array<float, 10> scaled_tail{
      2.7931606e-5F,  -0.000242931288F, -0.000940285847F, 0.00104884522F, 0.00694095679F,
      -0.0104708478F, -0.0472592717F,   0.230018461F,     -0.509332112F,  0.72908368F};
};

template <>
struct MathConstants<double> {
  using Bits = std::int64_t;
  static constexpr int mantissa_bits = 52;
  static constexpr int exponent_bias = 1023;
  static constexpr double ln2_low = 2.3190468138462996e-17;
  static constexpr double exp_underflow = -746;
  static constexpr double exp_overflow = 710;
  static constexpr double tanh_is_one = 20;
  static constexpr double tail_underflow = 37.5;
  static constexpr std::array<double, 11> exp_remainder{2.0914707069612353e-9,
                                                        2.510524515390137e-8,
                                                        2.7557273594799413e-7,
                                                        2.7557255332554409e-6,
                                                        2.4801587325585839e-5,
                                                        0.00019841269874873975,
                                                        0.0013888888888883737,
                                                        0.0083333333333261199,
                                                        0.04166666666666667,
                                                        0.16666666666666671,
                                                        0.5};
  static constexpr std::array<double, 12> erf_remainder{
      -7.7958988270021422e-10, 1.3720064546777686e-8,  -1.6208483801871706e-7,  1.6447424703317362e-6,
      -1.492473690741966e-5,   0.00012055294904839708, -0.00085483259753896921, 0.0052239776071164227,
      -0.02686617064323777,    0.11283791670945006,    -0.3761263890318354,     0.12837916709551257};
  static constexpr std::array<double, 23> scaled_tail{
      -4.7358135212619088e-9, -2.1183014916109667e-11, 6.0701424645476598e-8,   8.0063932161256288e-8,
      -2.1306078951278726e-7, -6.2349358315432829e-7,  -5.1776254488711368e-8,  2.270331612810609e-6,
      3.6772053634263303e-6,  -3.5207804870393925e-6,  -2.0704104558919885e-5,  -1.3246033806714077e-5,
      7.8816571112370986e-5,  0.00015439462857362212,  -0.00025657598372701454, -0.0010458286596934148,
      0.0010275923202525704,  0.0069726212439367797,   -0.010462867026336083,   -0.047263025143105181,
      0.23001771997466238,    -0.50933198191748805,    0.72908369013337281};
};

template <class T>
class Math {
  using V = Vec<T>;
  using C = MathConstants<T>;
  using Bits = typename C::Bits;

 public:
  static HWY_INLINE V exp(V x) {
    return exp_adjusted(x, [](V r) { return r; });
  }

  /// e^(x + low), where `low` is what rounding took from x.
  static HWY_INLINE V exp(V x, V low) {
    return exp_adjusted(x, [low](V r) { return r + low; });
  }

  /// e^x for x ≤ 0, but 0 under e^-80, so that neither it nor its products are subnormal and slow.
  static HWY_INLINE V decay(V x) {
    const Reduced reduced = reduce(x);
    const V scale = zero_below(-80, x, power_of_two(reduced.n));
    return zero_below(-80, x, fma(exp_minus_one(reduced.r), scale, scale));
  }

  /// `value`, but 0 where x is under the limit.
  static HWY_INLINE V zero_below(T limit, V x, V value) {
#if HWY_TARGET == HWY_AVX3
    // In this form the mask joins the instruction that makes the value.
    if constexpr (sizeof(T) == 4)
      return V{_mm512_maskz_mov_ps(_mm512_cmp_ps_mask(x.raw, splat(limit).raw, _CMP_NLT_UQ), value.raw)};
#endif
    return hn::IfThenZeroElse(x < splat(limit), value);
  }

  /// e^x within 6e-5 of itself, for x in [-80, 80].
  static HWY_INLINE V rough_exp(V x) {
    constexpr double ln2 = std::numbers::ln2;
    constexpr std::array<T, 5> taylor{ln2 * ln2 * ln2 * ln2 / 24, ln2 * ln2 * ln2 / 6, ln2 * ln2 / 2, ln2, 1};
    const V shifted = fma(x, constant(std::numbers::log2e), constant(whole_number_shift));
    const V fraction = fma(x, constant(std::numbers::log2e), constant(whole_number_shift) - shifted);
    return polynomial(fraction, taylor) * power_of_two(shifted);
  }

  static HWY_INLINE V tanh(V x) {
    const V magnitude = at_most(hn::Abs(x), C::tanh_is_one);
    const Reduced reduced = reduce(magnitude + magnitude);
    const V scale = power_of_two(reduced.n);
    const V growth = fma(exp_minus_one(reduced.r), scale, scale - constant(1));  // e^2|x| - 1
    return hn::CopySign(growth / (growth + constant(2)), x);
  }

  static HWY_INLINE V erf(V x) {
    const V small = hn::IfThenZeroElse(hn::Abs(x) > constant(1), x);
    const V near_zero = fma(small, polynomial(small * small, C::erf_remainder), small);
    const V tail = normal_tail(at_most(hn::Abs(x), 6) * constant(std::numbers::sqrt2));
    return hn::IfThenElse(hn::Abs(x) > constant(1), hn::CopySign(fma(tail, constant(-2), constant(1)), x),
                          near_zero);
  }

  static HWY_INLINE V relu(V x) { return at_least(x, 0); }

  static HWY_INLINE V relu6(V x) { return at_most(relu(x), 6); }

  static HWY_INLINE V hardswish(V x) {
    const V cut = at_least(x, -3);
    return cut * (hn::Min(cut + constant(3), constant(6)) * constant(1.0 / 6));
  }

  static HWY_INLINE V sigmoid(V x) {
    const V decay = exp(hn::Neg(hn::Abs(x)));
    return hn::IfThenElse(x < constant(0), decay, constant(1)) / (decay + constant(1));
  }

  static HWY_INLINE V silu(V x) { return gated(x, sigmoid(x)); }

  static HWY_INLINE V gelu(V x) {
    const V magnitude = hn::IfThenZeroElse(hn::Abs(x) > constant(C::tail_underflow), hn::Abs(x));
    return fma(hn::Neg(magnitude), normal_tail(magnitude), relu(x));
  }

  static HWY_INLINE V gelu_tanh(V x) {
    // (1 + tanh u) / 2 is sigmoid(2u), which does not cancel for negative x.
    constexpr double linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return gated(x, sigmoid(x * fma(x * x, constant(linear * 0.044715), constant(linear))));
  }

 private:
  /// Adding this rounds to a whole number, and leaves that number's biased exponent in the low bits.
  static constexpr T whole_number_shift =
      static_cast<T>((Bits{3} << (C::mantissa_bits - 1)) + C::exponent_bias);

  /// x = n·ln 2 + r, with |r| at most ln 2 / 2. n includes `whole_number_shift`.
  struct Reduced {
    V n;
    V r;
  };

  static HWY_INLINE V constant(double value) { return splat(static_cast<T>(value)); }

  /// NaN and either zero stay as they are, as with x86's own instruction.
  static HWY_INLINE V at_least(V x, T limit) {
    if constexpr (this_isa == Isa::avx512 || this_isa == Isa::avx2) return hn::Max(splat(limit), x);
    return hn::IfThenElse(x < splat(limit), splat(limit), x);
  }

  static HWY_INLINE V at_most(V x, T limit) { return hn::IfThenElse(x > splat(limit), splat(limit), x); }

  template <std::size_t Terms>
  static HWY_INLINE V polynomial(V x, const std::array<T, Terms>& highest_first) {
    V sum = splat(highest_first[0]);
    OARLOCK_UNROLL
    for (std::size_t term = 1; term < Terms; ++term) sum = fma(sum, x, splat(highest_first[term]));
    return sum;
  }

  static HWY_INLINE Reduced reduce(V x) {
    const V shifted = fma(x, constant(std::numbers::log2e), constant(whole_number_shift));
    const V n = shifted - constant(whole_number_shift);
    return {shifted, fma(n, constant(-C::ln2_low), fma(n, constant(-std::numbers::ln2), x))};
  }

  static HWY_INLINE V power_of_two(V shifted) {
    return hn::BitCast(Tag<T>(),
                       hn::ShiftLeft<C::mantissa_bits>(hn::BitCast(hn::RebindToUnsigned<Tag<T>>(), shifted)));
  }

  static HWY_INLINE V exp_minus_one(V r) { return fma(r * r, polynomial(r, C::exp_remainder), r); }

  template <class Adjust>
  static HWY_INLINE V exp_adjusted(V x, const Adjust& adjust) {
    // Lanes that will be 0 are kept from underflowing, which is very slow on some CPUs.
#if HWY_TARGET == HWY_AVX3
    // The same bits in fewer steps. This minimum returns its second operand if that is NaN.
    const Reduced reduced = reduce(hn::Min(constant(C::exp_overflow), x));
    const V mantissa = exp_minus_one(adjust(reduced.r)) + constant(1);
    const V n = reduced.n - constant(whole_number_shift);
    if constexpr (sizeof(T) == 4) {
      const auto kept = _mm512_cmp_ps_mask(x.raw, constant(C::exp_underflow).raw, _CMP_NLT_UQ);
      return V{_mm512_maskz_scalef_ps(kept, mantissa.raw, n.raw)};
    } else {
      const auto kept = _mm512_cmp_pd_mask(x.raw, constant(C::exp_underflow).raw, _CMP_NLT_UQ);
      return V{_mm512_maskz_scalef_pd(kept, mantissa.raw, n.raw)};
    }
#else
    const auto underflows = x < constant(C::exp_underflow);
    const Reduced reduced = reduce(at_most(hn::IfThenZeroElse(underflows, x), C::exp_overflow));
    // 2^n may be out of range where the result is not, so it is applied in two halves.
    const V half = fma(reduced.n - constant(whole_number_shift), constant(0.5), constant(whole_number_shift));
    const V first = power_of_two(half);
    const V second = power_of_two(reduced.n - half + constant(whole_number_shift));
    return hn::IfThenZeroElse(underflows, fma(exp_minus_one(adjust(reduced.r)), first, first) * second);
#endif
  }

  /// Φ(-a) for a in [0, tail_underflow], as e^(-a²/2) times a smooth factor.
  static HWY_INLINE V normal_tail(V a) {
    const V minus_half = a * constant(-0.5);
    const V exponent = minus_half * a;
    const Reduced reduced = reduce(exponent);
    const V r =
        reduced.r + fma(minus_half, a, hn::Neg(exponent));  // The rounding of a², which exp would magnify.
    const V inverse = constant(1) / (a + constant(3));
    const V factor = inverse * polynomial((a - constant(3)) * inverse, C::scaled_tail);
    return fma(exp_minus_one(r), factor, factor) * power_of_two(reduced.n);
  }

  /// x·gate, where a gate of 0 wins even over an infinite x.
  static HWY_INLINE V gated(V x, V gate) { return hn::IfThenZeroElse(gate == constant(0), x) * gate; }
};

/// Calls `use(f)`, where f maps a vector to its activation. Does nothing for `Activation::none`.
template <class T, class Use>
HWY_INLINE void with_activation(Activation activation, const Use& use) {
  switch (activation) {
    case Activation::none: return;
    case Activation::relu: return use([](Vec<T> x) { return Math<T>::relu(x); });
    case Activation::gelu: return use([](Vec<T> x) { return Math<T>::gelu(x); });
    case Activation::gelu_tanh: return use([](Vec<T> x) { return Math<T>::gelu_tanh(x); });
    case Activation::silu: return use([](Vec<T> x) { return Math<T>::silu(x); });
    case Activation::tanh: return use([](Vec<T> x) { return Math<T>::tanh(x); });
    case Activation::sigmoid: return use([](Vec<T> x) { return Math<T>::sigmoid(x); });
    case Activation::relu6: return use([](Vec<T> x) { return Math<T>::relu6(x); });
    case Activation::hardswish: return use([](Vec<T> x) { return Math<T>::hardswish(x); });
  }
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
