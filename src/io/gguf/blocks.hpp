#pragma once

// ggml's quantized blocks, as they lie in a file. Each says which of our layouts holds it, and gives its
// integers 16 at a time, as that layout stores them: with offsets, less half their storage's range, and with
// levels, their codes.

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "formats/formats.hpp"

namespace oarlock::io::gguf {

using Byte = std::uint8_t;
using Sixteen = Byte __attribute__((vector_size(16)));
template <std::size_t Count>
using Field = std::array<Byte, Count>;

template <std::size_t Count>
Sixteen sixteen_of(const Field<Count>& field, int which = 0) {
  Sixteen bytes;
  std::memcpy(&bytes, field.data() + 16 * which, sizeof bytes);
  return bytes;
}

/// `Width` bits of each byte, from bit `first`. The shift is of words, as x86 has none for bytes.
template <int Width>
Sixteen bits_of(Sixteen bytes, int first) {
  using Words = std::uint16_t __attribute__((vector_size(16)));
  return reinterpret_cast<Sixteen>(reinterpret_cast<Words>(bytes) >> first) & Byte{(1 << Width) - 1};
}

/// 32 values in 16 bytes: first all the low halves, then the high ones.
inline Sixteen nibbles(const Field<16>& field, int part) { return bits_of<4>(sixteen_of(field), 4 * part); }

/// 16 where a value's bit is set.
inline Sixteen fifth_bits(const Field<4>& field, int part) {
  using Pairs = std::uint16_t __attribute__((vector_size(16)));
  using Words = std::uint32_t __attribute__((vector_size(16)));
  // Each of two bytes is spread over eight, by steps that x86 has single instructions for.
  const auto bytes = reinterpret_cast<Sixteen>(Words{std::bit_cast<std::uint32_t>(field) >> 16 * part});
  const auto twice = reinterpret_cast<Pairs>(
      __builtin_shufflevector(bytes, bytes, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7));
  const auto four_times =
      reinterpret_cast<Words>(__builtin_shufflevector(twice, twice, 0, 0, 1, 1, 2, 2, 3, 3));
  const auto spread = reinterpret_cast<Sixteen>(__builtin_shufflevector(four_times, four_times, 0, 0, 1, 1));
  constexpr Sixteen own_bit{1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
  return reinterpret_cast<Sixteen>((spread & own_bit) == own_bit) & 16;
}

/// The bits of an f16, at any alignment.
struct Half {
  Field<2> bytes;
  Half operator-() const { return {{bytes[0], static_cast<Byte>(bytes[1] ^ 0x80)}}; }
};

constexpr PackedLayout form(Storage storage, std::int64_t group, ScaleType scales, bool has_offsets = false) {
  return {.storage = storage, .group_size = group, .scale_type = scales, .has_offsets = has_offsets};
}

template <class Block>
constexpr int elements_of = has_factors(Block::layout.scale_type) ? 256 : 32;

struct Q4_0 {
  static constexpr PackedLayout layout = form(Storage::int4, 32, ScaleType::f16);
  Sixteen integers(int part) const { return nibbles(q, part) - 8; }
  Half scale(int /*group*/) const { return d; }

  Half d;
  Field<16> q;
};

struct Q4_1 {
  static constexpr PackedLayout layout = form(Storage::int4, 32, ScaleType::f16, true);
  Sixteen integers(int part) const { return nibbles(q, part) - 8; }
  Half scale(int /*group*/) const { return d; }
  Half offset(int /*group*/) const { return m; }

  Half d, m;
  Field<16> q;
};

struct Q5_0 {
  static constexpr PackedLayout layout = form(Storage::int5, 32, ScaleType::f16);
  Sixteen integers(int part) const { return (nibbles(low, part) | fifth_bits(high, part)) - 16; }
  Half scale(int /*group*/) const { return d; }

  Half d;
  Field<4> high;
  Field<16> low;
};

struct Q5_1 {
  static constexpr PackedLayout layout = form(Storage::int5, 32, ScaleType::f16, true);
  Sixteen integers(int part) const { return (nibbles(low, part) | fifth_bits(high, part)) - 16; }
  Half scale(int /*group*/) const { return d; }
  Half offset(int /*group*/) const { return m; }

  Half d, m;
  Field<4> high;
  Field<16> low;
};

struct Q8_0 {
  static constexpr PackedLayout layout = form(Storage::int8, 32, ScaleType::f16);
  Sixteen integers(int part) const { return sixteen_of(q, part); }
  Half scale(int /*group*/) const { return d; }

  Half d;
  Field<32> q;
};

struct Mxfp4 {
  static constexpr std::uint32_t number = 39;
  static constexpr PackedLayout layout = form(Storage::fp4, 32, ScaleType::e8m0);
  Sixteen integers(int part) const { return nibbles(q, part); }
  Byte scale(int /*group*/) const { return d; }

  Byte d;
  Field<16> q;
};

struct Iq4Nl {
  static constexpr PackedLayout layout = form(Storage::iq4, 32, ScaleType::f16);
  Sixteen integers(int part) const { return nibbles(q, part); }
  Half scale(int /*group*/) const { return d; }

  Half d;
  Field<16> q;
};

// The rest hold 256 values. A group's scale is an integer times `d`, and its offset another times −`dmin`.

struct Iq4Xs {
  static constexpr PackedLayout layout = form(Storage::iq4, 32, ScaleType::two_level);
  Sixteen integers(int part) const { return nibbles(q[part / 2], part % 2); }
  Byte scale(int group) const {
    return ((low[group / 2] >> group % 2 * 4 & 15) | (high[group / 4] >> group % 4 * 2 & 3) << 4) - 32;
  }

  Half d;
  Field<2> high;
  Field<4> low;
  std::array<Field<16>, 8> q;
};

/// Each 32 bytes hold four runs of 32 values, from their lowest two bits up.
inline Sixteen bit_pairs(const Field<64>& field, int part) {
  return bits_of<2>(sixteen_of(field, part / 8 * 2 + part % 2), part / 2 % 4 * 2);
}

/// 32 bytes hold eight runs of 32 values.
inline Sixteen single_bits(const Field<32>& field, int part) {
  return bits_of<1>(sixteen_of(field, part % 2), part / 2);
}

struct Q2K {
  static constexpr PackedLayout layout = form(Storage::int2, 16, ScaleType::two_level_nibbles, true);
  Sixteen integers(int part) const { return bit_pairs(q, part) - 2; }
  /// Its offset shares the byte.
  Byte scale(int group) const { return groups[group]; }

  Field<16> groups;
  Field<64> q;
  Half d, dmin;
};

struct Q3K {
  static constexpr PackedLayout layout = form(Storage::int3, 16, ScaleType::two_level);
  Sixteen integers(int part) const { return (bit_pairs(low, part) | single_bits(high, part) << 2) - 4; }
  Byte scale(int group) const {
    return ((groups[group % 8] >> group / 8 * 4 & 15) | (groups[8 + group % 4] >> group / 4 * 2 & 3) << 4) -
           32;
  }

  Field<32> high;
  Field<64> low;
  Field<12> groups;
  Half d;
};

/// How Q4_K and Q5_K begin: eight scales and eight minimums, of six bits each.
struct SixBitGroups {
  Byte scale(int group) const { return entry(group, 0); }
  Byte offset(int group) const { return entry(group, 4); }
  Byte entry(int group, int shift) const {
    const Byte first = groups[group % 4 + shift];
    return group < 4 ? first & 63 : (groups[group + 4] >> shift & 15) | first >> 6 << 4;
  }
  /// Each 32 bytes hold two runs of 32 values.
  static Sixteen low_bits(const Field<128>& field, int part) {
    return bits_of<4>(sixteen_of(field, part / 4 * 2 + part % 2), part / 2 % 2 * 4);
  }

  Half d, dmin;
  Field<12> groups;
};

struct Q4K : SixBitGroups {
  static constexpr PackedLayout layout = form(Storage::int4, 32, ScaleType::two_level, true);
  Sixteen integers(int part) const { return low_bits(q, part) - 8; }

  Field<128> q;
};

struct Q5K : SixBitGroups {
  static constexpr PackedLayout layout = form(Storage::int5, 32, ScaleType::two_level, true);
  Sixteen integers(int part) const { return (low_bits(low, part) | single_bits(high, part) << 4) - 16; }

  Field<32> high;
  Field<128> low;
};

struct Q6K {
  static constexpr PackedLayout layout = form(Storage::int6, 16, ScaleType::two_level);
  Sixteen integers(int part) const {
    return (bits_of<4>(sixteen_of(low, part / 8 * 4 + part % 4), part / 4 % 2 * 4) | bit_pairs(high, part)
                                                                                         << 4) -
           32;
  }
  Byte scale(int group) const { return groups[group]; }

  Field<128> low;
  Field<64> high;
  Field<16> groups;
  Half d;
};

}  // namespace oarlock::io::gguf
