#pragma once

#include <bit>
#include <limits>

#include "kernels/formats/codecs.hpp"

// What the ways to quantize activations share.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// The power of two that a row is divided by, so that no scale nears overflow or underflow. It is 1 unless
/// the largest magnitude lies outside [2⁻¹⁶, 2⁴⁹), and NaN if that is not finite.
struct Unit {
  static constexpr float least_usual = 0x1p-16F, past_usual = 0x1p49F;

  HWY_INLINE explicit Unit(float largest) {
    const int exponent = std::bit_cast<int>(largest) >> 23;
    const int excess = exponent - std::clamp(exponent, 127 - 16, 127 + 48);
    is_finite = exponent < 255;
    value = is_finite ? std::bit_cast<float>((127 + excess) << 23) : std::numeric_limits<float>::quiet_NaN();
    inverse = std::bit_cast<float>((127 - excess) << 23);
  }

  bool is_finite;
  float value;
  float inverse;
};

/// Two vectors of integers that fit 16 bits, in order.
HWY_INLINE Ints as_shorts(Ints low, Ints high) {
#if HWY_TARGET == HWY_AVX3
  return Ints{_mm512_maskz_permutexvar_epi64(0xFF, _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                             _mm512_packs_epi32(low.raw, high.raw))};
#elif HWY_TARGET == HWY_AVX2
  return Ints{_mm256_permute4x64_epi64(_mm256_packs_epi32(low.raw, high.raw), 0xD8)};
#elif HWY_TARGET == HWY_NEON
  return Ints(vreinterpretq_s32_s16(vqmovn_high_s32(vqmovn_s32(low.raw), high.raw)));
#else
  return hn::Or(hn::And(low, splat(0xFFFF)), hn::ShiftLeft<16>(high));
#endif
}

/// Four vectors of integers that fit a byte, in order.
HWY_INLINE Ints as_bytes(const Ints (&wide)[4]) {
#if HWY_TARGET == HWY_AVX3
  const __m512i bytes = _mm512_packs_epi16(_mm512_packs_epi32(wide[0].raw, wide[1].raw),
                                           _mm512_packs_epi32(wide[2].raw, wide[3].raw));
  return Ints{_mm512_maskz_permutexvar_epi32(
      0xFFFF, _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), bytes)};
#elif HWY_TARGET == HWY_AVX2
  const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(wide[0].raw, wide[1].raw),
                                           _mm256_packs_epi32(wide[2].raw, wide[3].raw));
  return Ints{_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
#elif HWY_TARGET == HWY_NEON
  return Ints(vreinterpretq_s32_s8(vuzp1q_s8(vreinterpretq_s8_s32(as_shorts(wide[0], wide[1]).raw),
                                             vreinterpretq_s8_s32(as_shorts(wide[2], wide[3]).raw))));
#else
  Ints word = splat(0);
  for (const Ints byte : wide) word = hn::Or(logical_shift_right<8>(word), hn::ShiftLeft<24>(byte));
  return word;
#endif
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
