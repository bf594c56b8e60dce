#pragma once

// How each narrow storage holds its values. `decode<Step>` gives one step of a line as f32, for the columns
// whose 32-bit lanes begin at `lane`; `encode` is the reverse, for a whole line.

#include <cstdint>

#include "kernels/product/halves.hpp"
#include "kernels/product/narrow.hpp"
#include "kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

using Floats = Vec<float>;
using Ints = Vec<std::int32_t>;

HWY_INLINE Ints bits_of(Floats values) { return hn::BitCast(Tag<std::int32_t>(), values); }
HWY_INLINE Floats floats_from(Ints bits) { return hn::BitCast(Tag<float>(), bits); }
HWY_INLINE Ints load_bits(const float* lane) { return load(reinterpret_cast<const std::int32_t*>(lane)); }

template <int Bits>
HWY_INLINE Ints logical_shift_right(Ints bits) {
  return hn::BitCast(Tag<std::int32_t>(), hn::ShiftRight<Bits>(hn::BitCast(Tag<std::uint32_t>(), bits)));
}

HWY_INLINE Floats rounded_to_bf16(Floats values) {
  const Ints bits = bits_of(values);
  const Ints carried = bits + splat(0x7FFF) + hn::And(logical_shift_right<16>(bits), splat(1));
  const Floats quiet = floats_from(hn::Or(bits, splat(0x400000)));
  return hn::And(hn::IfThenElse(hn::IsNaN(values), quiet, floats_from(carried)), floats_from(splat(~0xFFFF)));
}

HWY_INLINE void store_as_f16(Floats values, Float16* to) {
#if HWY_TARGET == HWY_SCALAR
  *to = Float16(values.raw);  // Highway's own truncates.
#else
  const hn::Rebind<std::uint16_t, Tag<float> > words;
  hn::StoreU(hn::BitCast(words, hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag<float> >(), values)), words,
             reinterpret_cast<std::uint16_t*>(to));
#endif
}

/// Two steps in each lane, as the dot-product instructions want them.
struct BFloat16Codec {
  static constexpr Storage storage = Storage::bf16;

  template <int Step>
  static HWY_INLINE Floats decode(const float* lane, int /*column*/) {
    return floats_from(Step == 0 ? hn::ShiftLeft<16>(load_bits(lane))
                                 : hn::And(load_bits(lane), splat(~0xFFFF)));
  }

  static HWY_INLINE void encode(const Floats (&steps)[2], float* line, int column) {
    const Ints low = logical_shift_right<16>(bits_of(rounded_to_bf16(steps[0])));
    store(floats_from(hn::Or(low, bits_of(rounded_to_bf16(steps[1])))), line + column);
  }
};

/// One step after the other, as the conversion instruction wants them.
struct Float16Codec {
  static constexpr Storage storage = Storage::f16;

  template <int Step>
  static HWY_INLINE Floats decode(const float* lane, int column) {
    return load_as<float>(reinterpret_cast<const Float16*>(lane - column) + Step * narrow_panel_columns +
                          column);
  }

  static HWY_INLINE void encode(const Floats (&steps)[2], float* line, int column) {
    store_as_f16(steps[0], reinterpret_cast<Float16*>(line) + column);
    store_as_f16(steps[1], reinterpret_cast<Float16*>(line) + narrow_panel_columns + column);
  }
};

template <int Bits>
HWY_INLINE Ints nearest_in_bits(Floats values) {
  constexpr float limit = 1 << (Bits - 1);
  return hn::NearestInt(hn::Min(hn::Max(values, splat(-limit)), splat(limit - 1)));
}

/// The signed number in `Bits` bits of each lane, from bit `First`.
template <int First, int Bits>
HWY_INLINE Floats signed_field(Ints bits) {
  return hn::ConvertTo(Tag<float>(), hn::ShiftRight<32 - Bits>(hn::ShiftLeft<32 - Bits - First>(bits)));
}

/// Signed integers of 16, 8 or 4 bits, the first step in a lane's lowest bits.
template <Storage Kind>
struct IntegerCodec {
  static constexpr Storage storage = Kind;
  static constexpr int size = format_of(Kind).bits;
  /// What `decode` multiplies by. A byte is left at the top of its lane, which saves a shift.
  static constexpr float unit = size == 8 ? 0x1p24F : 1;

  template <int Step>
  static HWY_INLINE Floats decode(const float* lane, int /*column*/) {
    const Ints bits = load_bits(lane);
    if constexpr (size == 8) return hn::ConvertTo(Tag<float>(), byte_on_top<Step>(bits));
#if HWY_TARGET == HWY_AVX3
    if constexpr (size == 4) {
      // The permutation looks only at the low four bits of each index.
      static constexpr float values[] = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};
      return Floats{
          _mm512_maskz_permutexvar_ps(0xFFFF, logical_shift_right<4 * Step>(bits).raw, load(values).raw)};
    }
#endif
    return signed_field<size * Step, size>(bits);
  }

  static HWY_INLINE void encode(const Floats (&steps)[32 / size], float* line, int column) {
    Ints bits = splat(0);
    for (const Floats& step : steps)
      bits = hn::Or(logical_shift_right<size>(bits), hn::ShiftLeft<32 - size>(nearest_in_bits<size>(step)));
    store(floats_from(bits), line + column);
  }

 private:
  template <int Step>
  static HWY_INLINE Ints byte_on_top(Ints bits) {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (Step == 1 || Step == 2) {
      // An index with its top bit set gives 0.
      const auto pick = [](int byte) { return (byte + Step) << 24 | 0x808080; };
      alignas(16) static constexpr std::int32_t indices[] = {pick(0), pick(4), pick(8), pick(12)};
      return hn::TableLookupBytesOr0(bits, hn::LoadDup128(Tag<std::int32_t>(), indices));
    }
#endif
    const Ints shifted = hn::ShiftLeft<24 - 8 * (Step % 4)>(bits);
    return Step == 0 ? shifted : hn::And(shifted, splat(~0xFFFFFF));
  }
};

/// 16 steps in three cache lines. The low six bits of each byte are steps 0 to 11, and the top two bits of
/// the three lines make up steps 12 to 15.
struct SixBitCodec {
  static constexpr Storage storage = Storage::int6;
  static constexpr float unit = 1;

  /// Steps 4·Word to 4·Word + 3, each in the low six bits of a byte. The top two bits mean nothing.
  template <int Word>
  static HWY_INLINE Ints bytes(const float* lane) {
    if constexpr (Word < 3) return load_bits(lane + Word * narrow_panel_columns);
    const auto pick = [](std::int32_t mask, Ints yes, Ints no) OARLOCK_INLINE_LAMBDA {
      return hn::Xor(no, hn::And(hn::Xor(yes, no), splat(mask)));
    };
    const Ints upper = pick(0x0C0C0C0C, logical_shift_right<4>(load_bits(lane + narrow_panel_columns)),
                            logical_shift_right<2>(load_bits(lane + 2 * narrow_panel_columns)));
    return pick(0x03030303, logical_shift_right<6>(load_bits(lane)), upper);
  }

  template <int Step>
  static HWY_INLINE Floats decode(const float* lane, int /*column*/) {
    return signed_field<Step % 4 * 8, 6>(bytes<Step / 4>(lane));
  }

  static HWY_INLINE void encode(const Floats (&steps)[16], float* line, int column) {
    const auto word = [&](int index) OARLOCK_INLINE_LAMBDA {
      Ints bits = splat(0);
      for (int byte = 0; byte < 4; ++byte)
        bits = hn::Or(logical_shift_right<8>(bits),
                      hn::ShiftLeft<24>(nearest_in_bits<6>(steps[4 * index + byte])));
      return hn::And(bits, splat(0x3F3F3F3F));
    };
    Ints spread = word(3);
    for (int part = 0; part < 3; ++part, spread = logical_shift_right<2>(spread)) {
      const Ints top = hn::ShiftLeft<6>(hn::And(spread, splat(0x03030303)));
      store(floats_from(hn::Or(word(part), top)), line + part * narrow_panel_columns + column);
    }
  }
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
