#pragma once

// The way back from a packed weight to ggml's blocks. Each block begins as zeros, and gains bits.

#include <algorithm>

#include "io/gguf/blocks.hpp"
#include "weights/weight.hpp"

namespace oarlock::io::gguf {

/// The inverse of `bits_of` on `sixteen_of`.
template <int Width, std::size_t Count>
void set_bits(Field<Count>& field, int which, int first, Sixteen values) {
  for (int i = 0; i < 16; ++i) field[16 * which + i] |= (values[i] & ((1 << Width) - 1)) << first;
}

inline void set_bit_pairs(Field<64>& field, int part, Sixteen values) {
  set_bits<2>(field, part / 8 * 2 + part % 2, part / 2 % 4 * 2, values);
}

/// `codes` are 16 values as the block stores them, counting from 0.
template <class Block>
void set_codes(Block& block, int part, Sixteen codes) {
  if constexpr (requires { block.q; }) {
    set_bits<4>(block.q, 0, 4 * part, codes);
  } else {
    set_bits<4>(block.low, 0, 4 * part, codes);
    for (int i = 0; i < 16; ++i) block.high[2 * part + i / 8] |= codes[i] >> 4 << i % 8;
  }
}
inline void set_codes(Q8_0& block, int part, Sixteen codes) { set_bits<8>(block.q, part, 0, codes); }
inline void set_codes(Iq4Xs& block, int part, Sixteen codes) {
  set_bits<4>(block.q[part / 2], 0, part % 2 * 4, codes);
}
inline void set_codes(Q2K& block, int part, Sixteen codes) { set_bit_pairs(block.q, part, codes); }
inline void set_codes(Q3K& block, int part, Sixteen codes) {
  set_bit_pairs(block.low, part, codes);
  set_bits<1>(block.high, part % 2, part / 2, codes >> 2);
}
inline void set_codes(Q4K& block, int part, Sixteen codes) {
  set_bits<4>(block.q, part / 4 * 2 + part % 2, part / 2 % 2 * 4, codes);
}
inline void set_codes(Q5K& block, int part, Sixteen codes) {
  set_bits<4>(block.low, part / 4 * 2 + part % 2, part / 2 % 2 * 4, codes);
  set_bits<1>(block.high, part % 2, part / 2, codes >> 4);
}
inline void set_codes(Q6K& block, int part, Sixteen codes) {
  set_bits<4>(block.low, part / 8 * 4 + part % 4, part / 4 % 2 * 4, codes);
  set_bit_pairs(block.high, part, codes >> 4);
}

/// A block of 32 values is one group.
template <class Block, class Entry>
requires(elements_of<Block> == 32) void set_group(Block& block, int /*group*/, Entry scale,
                                                  [[maybe_unused]] Entry offset) {
  block.d = scale;
  if constexpr (Block::layout.has_offsets) block.m = offset;
}
inline void set_group(Iq4Xs& block, int group, Byte scale, Byte /*offset*/) {
  scale += 32;
  block.low[group / 2] |= (scale & 15) << group % 2 * 4;
  block.high[group / 4] |= scale >> 4 << group % 4 * 2;
}
inline void set_group(Q2K& block, int group, Byte both, Byte /*the same*/) { block.groups[group] = both; }
inline void set_group(Q3K& block, int group, Byte scale, Byte /*offset*/) {
  scale += 32;
  block.groups[group % 8] |= (scale & 15) << group / 8 * 4;
  block.groups[8 + group % 4] |= scale >> 4 << group / 4 * 2;
}
inline void set_group(SixBitGroups& block, int group, Byte scale, Byte offset) {
  for (const auto& [entry, shift] : {std::pair{scale, 0}, {offset, 4}}) {
    block.groups[group % 4 + shift] |= group < 4 ? entry : entry >> 4 << 6;
    if (group >= 4) block.groups[group + 4] |= (entry & 15) << shift;
  }
}
inline void set_group(Q6K& block, int group, Byte scale, Byte /*offset*/) { block.groups[group] = scale; }

/// The bits that a panel holds for an output's 16 inputs from `input`.
template <Storage Stored>
Sixteen stored_bits(const Panels& panels, Index output, Index input) {
  static constexpr Format format = format_of(Stored);
  Sixteen bits{};
#pragma GCC unroll 16
  for (int i = 0; i < 16; ++i) {
    const auto* words =
        reinterpret_cast<const Byte*>(panels.line(output, input + i)) + output % panel_width * 4;
    const int step = static_cast<int>((input / 16 * 16 + i) & (format.steps_per_line - 1));
    const Quad& quad = format.quads[format.quad_of(step)];
#pragma GCC unroll 3
    for (int number = 0; number < 3; ++number) {
      const Slice slice = quad.slices[number];
      const Byte stored = words[slice.word * cache_line + format.byte_in_quad(step)];
      bits[i] |= (stored >> slice.shift & slice.mask()) << quad.bits_below(number);
    }
  }
  return bits;
}

/// What a block stores for the bits in a panel.
template <class Block>
Sixteen codes_of(Sixteen bits) {
  constexpr Byte mask = (1 << format_of(Block::layout.storage).bits) - 1;
  return (bits - Block{}.integers(0)) & mask;
}

template <class Block>
void restore_row(const Panels& panels, Index output, std::byte* row) {
  constexpr PackedLayout layout = Block::layout;
  constexpr int groups = elements_of<Block> / layout.group_size;
  const auto entry = [&]<class T>(const void* rows, Index number, T value) {
    std::memcpy(&value, static_cast<const T*>(rows) + number * panels.width() + output % panels.width(),
                sizeof value);
    return value;
  };
  const GroupTable scales = panels.scales(output),
                   offsets = layout.has_offsets ? panels.offsets(output) : scales;
  for (Index at = 0; at < panels.layout.inputs / elements_of<Block>; ++at) {
    Block block{};
    for (int part = 0; part < elements_of<Block> / 16; ++part) {
      const Index input = at * elements_of<Block> + 16 * part;
      set_codes(block, part, codes_of<Block>(stored_bits<layout.storage>(panels, output, input)));
    }
    using Entry = decltype(block.scale(0));
    for (int group = 0; group < groups; ++group) {
      set_group(block, group, entry(scales.entries, at * groups + group, Entry{}),
                entry(offsets.entries, at * groups + group, Entry{}));
    }
    if constexpr (has_factors(layout.scale_type)) {
      block.d = entry(scales.factors, at, Half{});
      if constexpr (layout.has_offsets) block.dmin = -entry(offsets.factors, at, Half{});
    }
    std::memcpy(row + at * Index{sizeof block}, &block, sizeof block);
  }
}

}  // namespace oarlock::io::gguf
