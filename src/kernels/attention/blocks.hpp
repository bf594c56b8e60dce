#pragma once

#include "kernels/product/kernels.hpp"
#include "kernels/range.hpp"

// What attention's kernels share. Keys come in blocks, by their position, and a line is 16 neighbours among
// a block's keys or a value's elements.

namespace oarlock::kernels {

/// It decides the bits of every result, and never changes.
inline constexpr Index keys_per_block = 128;
inline constexpr Index floats_per_line = 16;
/// The elements of a key or a value that share a scale in int8.
inline constexpr Index int8_group = 32;

constexpr Index whole_lines(Index count) { return (count + floats_per_line - 1) & -floats_per_line; }
constexpr Range in_whole_lines(Range range) {
  return {range.begin & -floats_per_line, whole_lines(range.end)};
}

/// A block's keys as [head_size, keys], or its values as [keys, value_size]. A product's steps run down the
/// first axis, and its columns along the second, in whole lines.
struct Operand {
  /// A step of `int16` is two rows, whose elements are interleaved.
  enum Encoding : int { f32, f16, bf16, int8, int16 };

  Encoding encoding = f32;
  const void* data = nullptr;
  /// In bytes.
  Index step_stride = 0;
  Index line_stride = 0;
  /// In int16, one for each key. In int8, keys have [lines, groups, 16] and values [keys, groups].
  const float* scales = nullptr;
  Index groups = 0;
};

/// Memory that a kernel prefetches as it works.
struct Ahead {
  Region region;
  /// Otherwise to the L2 cache.
  bool to_l1 = false;
};

/// Room for an operand whose words have 32 bits. The steps of each line lie end to end.
struct Staging {
  void* data = nullptr;
  Index line_stride = 0;
  float* scales = nullptr;

  template <class T>
  T* at(Index step, Index column) const {
    const auto place = static_cast<std::size_t>(column);
    return static_cast<T*>(advance(data, static_cast<Index>(place / floats_per_line) * line_stride)) +
           step * floats_per_line + place % floats_per_line;
  }
  Operand as(Operand::Encoding encoding) const {
    return {.encoding = encoding,
            .data = data,
            .step_stride = cache_line,
            .line_stride = line_stride,
            .scales = scales};
  }
};

}  // namespace oarlock::kernels
