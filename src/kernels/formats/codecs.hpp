#pragma once

// How each narrow storage holds its values. `decode<Step>` gives one step of a line as f32, for the columns
// whose 32-bit lanes begin at `lane`; `encode` is the reverse, for a whole line.

#include <cstdint>
#include <functional>

#include "formats/formats.hpp"
#include "kernels/formats/halves.hpp"
#include "kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

using Floats = Vec<float>;
using Ints = Vec<std::int32_t>;

HWY_INLINE Ints bits_of(Floats values) { return hn::BitCast(Tag<std::int32_t>(), values); }
HWY_INLINE Floats floats_from(Ints bits) { return hn::BitCast(Tag<float>(), bits); }
HWY_INLINE Ints load_bits(const float* lane) { return load(reinterpret_cast<const std::int32_t*>(lane)); }

/// Calls `use(values, index)` on each vector of a row. The last is padded with zeros.
template <class Use>
HWY_INLINE void for_each_vector(const float* row, Index count, const Use& use) {
  Index i = 0;
  for (; i + lanes<float> <= count; i += lanes<float>) use(load(row + i), i);
  if (i < count) use(FirstLanes<Tag<float>>(count - i).load(row + i), i);
}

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
  const hn::Rebind<std::uint16_t, Tag<float>> words;
  hn::StoreU(hn::BitCast(words, hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag<float>>(), values)), words,
             reinterpret_cast<std::uint16_t*>(to));
#endif
}

/// Two steps in each lane, as the dot-product instructions want them.
struct BFloat16Codec {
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
  template <int Step>
  static HWY_INLINE Floats decode(const float* lane, int column) {
    return load_as<float>(reinterpret_cast<const Float16*>(lane - column) + Step * panel_width + column);
  }

  static HWY_INLINE void encode(const Floats (&steps)[2], float* line, int column) {
    store_as_f16(steps[0], reinterpret_cast<Float16*>(line) + column);
    store_as_f16(steps[1], reinterpret_cast<Float16*>(line) + panel_width + column);
  }
};

/// The signed number in `Bits` bits of each lane, from bit `First`.
template <int First, int Bits>
HWY_INLINE Floats signed_field(Ints bits) {
  return hn::ConvertTo(Tag<float>(), hn::ShiftRight<32 - Bits>(hn::ShiftLeft<32 - Bits - First>(bits)));
}

using Levels = std::array<std::int8_t, 16>;

/// The entry of a table for the low four bits of each byte.
HWY_INLINE Ints look_up_bytes(const Levels& table, Ints codes) {
#if HWY_TARGET == HWY_SCALAR
  std::uint32_t word = 0;
  for (int shift = 0; shift < 32; shift += 8)
    word |= std::uint32_t{static_cast<std::uint8_t>(table[codes.raw >> shift & 15])} << shift;
  return splat(static_cast<std::int32_t>(word));
#else
  const Tag<std::int8_t> bytes;
  return hn::BitCast(Tag<std::int32_t>(),
                     hn::TableLookupBytes(hn::LoadDup128(bytes, table.data()),
                                          hn::BitCast(bytes, hn::And(codes, splat(0x0F0F0F0F)))));
#endif
}

/// Signed integers, wherever their format's record puts them.
template <Storage Kind>
struct IntegerCodec {
  static constexpr Format format = format_of(Kind);
  static constexpr int bits = format.bits;
  static constexpr int quads = format.steps_per_line / 4;
  /// What `decode` multiplies by. A byte is left at the top of its lane, which saves a shift.
  static constexpr float unit = bits == 8 ? 0x1p24F : 1;

  /// The codes of a quad, each in the low bits of its byte. The bits above mean nothing.
  template <int Number>
  static HWY_INLINE Ints quad(const float* lane) {
    Ints joined = splat(0);
    for_each_slice<Number>([&](auto word, auto shift, auto below, auto /*mask*/) OARLOCK_INLINE_LAMBDA {
      const Ints moved = shift_bits<below - shift>(load_bits(lane + word * panel_width));
      const Ints kept = splat(static_cast<std::int32_t>(Slice{.bits = below}.mask()));
      joined = below == 0 ? moved : hn::Xor(moved, hn::And(hn::Xor(joined, moved), kept));
    });
    return joined;
  }

  template <int Step>
  static HWY_INLINE Floats decode(const float* lane, int /*column*/) {
    if constexpr (bits == 16) {
      return signed_field<16 * Step, 16>(load_bits(lane));
    } else if constexpr (bits == 8) {
      return hn::ConvertTo(Tag<float>(), byte_on_top<Step>(load_bits(lane)));
    } else {
      constexpr Slice lowest = format.quads[format.quad_of(Step)].slices[0];
      constexpr bool is_whole = lowest.bits == bits;
      constexpr int first = 8 * format.byte_in_quad(Step) + (is_whole ? lowest.shift : 0);
      const Ints word =
          is_whole ? load_bits(lane + lowest.word * panel_width) : quad<format.quad_of(Step)>(lane);
#if HWY_TARGET == HWY_AVX3
      if constexpr (bits == 4) {
        // The permutation looks only at the low four bits of each index.
        static constexpr auto values = [] {
          std::array<float, 16> all{};
          for (int code = 0; code < 16; ++code)
            all[code] = static_cast<float>(format.has_levels() ? format.levels[code] : (code ^ 8) - 8);
          return all;
        }();
        return Floats{_mm512_maskz_permutexvar_ps(0xFFFF, logical_shift_right<first>(word).raw,
                                                  load(values.data()).raw)};
      }
#endif
      if constexpr (format.has_levels()) {
        alignas(16) static constexpr Levels levels = format.levels;
        return signed_field<8 * format.byte_in_quad(Step), 8>(
            look_up_bytes(levels, quad<format.quad_of(Step)>(lane)));
      }
      return signed_field<first, bits>(word);
    }
  }

  static HWY_INLINE void encode(const Floats (&steps)[format.steps_per_line], float* line, int column) {
    Ints words[format.words()];
    for (Ints& word : words) word = splat(0);
    const auto joined = [&]<int Size>(std::integral_constant<int, Size>, const auto& step_of)
                            OARLOCK_INLINE_LAMBDA {
                              Ints word = splat(0);
                              for_each_constant<32 / Size>([&](auto i) OARLOCK_INLINE_LAMBDA {
                                word = hn::Or(logical_shift_right<Size>(word),
                                              hn::ShiftLeft<32 - Size>(nearest_code(steps[step_of(i)])));
                              });
                              return word;
                            };
    if constexpr (bits == 16) words[0] = joined(std::integral_constant<int, 16>(), std::identity());
    for_each_constant<quads>([&](auto number) OARLOCK_INLINE_LAMBDA {
      const Ints bytes =
          joined(std::integral_constant<int, 8>(), [&](int byte) { return format.step_of(number, byte); });
      for_each_slice<number>([&](auto word, auto shift, auto below, std::int32_t mask) OARLOCK_INLINE_LAMBDA {
        words[word] = hn::Or(words[word],
                             hn::ShiftLeft<shift>(hn::And(logical_shift_right<below>(bytes), splat(mask))));
      });
    });
    for (int word = 0; word < format.words(); ++word)
      store(floats_from(words[word]), line + word * panel_width + column);
  }

 private:
  static HWY_INLINE Ints nearest_code(Floats values) {
    const Floats within =
        hn::Min(hn::Max(values, splat<float>(format.lowest())), splat<float>(format.highest()));
    if constexpr (!format.has_levels()) return hn::NearestInt(within);
    Floats least = splat(HUGE_VALF), nearest = splat(0.0F);
    for (int code = 0; code < 16; ++code) {
      const Floats distance = hn::Abs(within - splat<float>(format.levels[code]));
      nearest = hn::IfThenElse(distance < least, splat(static_cast<float>(code)), nearest);
      least = hn::Min(least, distance);
    }
    return hn::NearestInt(nearest);
  }

  /// Calls `use(word, shift, the integer's bits below it, mask)`, with constants, on each slice of a quad.
  template <int Number, class Use>
  static HWY_INLINE void for_each_slice(const Use& use) {
    for_each_constant<3>([&](auto index) OARLOCK_INLINE_LAMBDA {
      constexpr Slice slice = format.quads[Number].slices[index];
      if constexpr (slice.bits != 0) {
        use(std::integral_constant<int, slice.word>(), std::integral_constant<int, slice.shift>(),
            std::integral_constant<int, format.quads[Number].bits_below(index)>(),
            static_cast<std::int32_t>(slice.mask()));
      }
    });
  }

  template <int Left>
  static HWY_INLINE Ints shift_bits(Ints word) {
    return Left >= 0 ? hn::ShiftLeft<std::max(Left, 0)>(word) : logical_shift_right<std::max(-Left, 0)>(word);
  }

  template <int Step>
  static HWY_INLINE Ints byte_on_top(Ints word) {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (Step == 1 || Step == 2) {
      // An index with its top bit set gives 0.
      const auto pick = [](int byte) { return (byte + Step) << 24 | 0x808080; };
      alignas(16) static constexpr std::int32_t indices[] = {pick(0), pick(4), pick(8), pick(12)};
      return hn::TableLookupBytesOr0(word, hn::LoadDup128(Tag<std::int32_t>(), indices));
    }
#endif
    const Ints shifted = hn::ShiftLeft<24 - 8 * Step>(word);
    return Step == 0 ? shifted : hn::And(shifted, splat(~0xFFFFFF));
  }
};

template <Storage Kind>
using Codec = std::conditional_t<format_of(Kind).is_integer(), IntegerCodec<Kind>,
                                 std::conditional_t<Kind == Storage::bf16, BFloat16Codec, Float16Codec>>;

/// A table by `Storage`, with `make(the storage as a constant)` for each narrow one.
template <class Entry, class Make, std::size_t... Numbers>
constexpr std::array<Entry, formats.size()> for_narrow_storages(Make make, std::index_sequence<Numbers...>) {
  const auto entry = [&]<Storage Kind>(std::integral_constant<Storage, Kind> storage) -> Entry {
    if constexpr (format_of(Kind).bits != 0 && format_of(Kind).is_narrow()) return make(storage);
    return {};
  };
  return {entry(std::integral_constant<Storage, formats[Numbers].storage>())...};
}
template <class Entry, class Make>
constexpr auto for_narrow_storages(Make make) {
  return for_narrow_storages<Entry>(make, std::make_index_sequence<formats.size()>());
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
