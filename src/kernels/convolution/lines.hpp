#pragma once

#include "kernels/convolution/finish.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// One line of a `ChannelBlock`'s outputs. Offsets are from the block's operands.
struct Line {
  /// Along the two outer axes: its position, and the taps that fall on inputs.
  std::array<Index, 2> position;
  std::array<Index, 2> taps;
  /// Of the first of those taps.
  Index a;
  Index b;
  Index c;

  /// Calls `use(a, b)` with the offsets of each.
  template <class Use>
  HWY_INLINE void for_each_line_of_taps(const ChannelBlock& block, const Use& use) const {
    const Sweep &planes = block.sweeps[0], &lines = block.sweeps[1];
    for (Index plane = 0; plane < taps[0]; ++plane) {
      Index in_a = a + plane * planes.a_tap_stride, in_b = b + plane * planes.b_stride;
      for (Index left = taps[1]; left > 0; --left, in_a += lines.a_tap_stride, in_b += lines.b_stride)
        use(in_a, in_b);
    }
  }
};

/// Computes a block by calling `Compute` on each line.
template <void (*Compute)(const ChannelBlock&, const Line&)>
void line_by_line(const ChannelBlock& block) {
  const auto& [planes, lines, along] = block.sweeps;
  for (Index plane = 0; plane < planes.outputs; ++plane) {
    const Range deep = planes.taps_on_inputs(plane);
    for (Index number = 0; number < lines.outputs; ++number) {
      const Range high = lines.taps_on_inputs(number);
      const Line line{.position = {plane, number},
                      .taps = {deep.size(), high.size()},
                      .a = plane * planes.a_output_stride + deep.begin * planes.a_tap_stride +
                           number * lines.a_output_stride + high.begin * lines.a_tap_stride,
                      .b = deep.begin * planes.b_stride + high.begin * lines.b_stride,
                      .c = plane * planes.c_stride + number * lines.c_stride};
      Compute(block, line);
      if (!is_applied_by_tiles(block.epilogue.activation)) {
        activate_rows(block.epilogue.activation, static_cast<float*>(advance(block.c, line.c)),
                      along.c_stride, along.outputs, block.columns);
      }
    }
  }
}

/// Covers the block's columns with calls `tile(vectors, column, last)`, of `Wide` vectors, two or one.
template <int Wide, class Tile>
HWY_INLINE void for_each_strip(const ChannelBlock& block, const Tile& tile) {
  constexpr int width = lanes<float>;
  Index column = 0;
  for (; column + Wide * width <= block.columns; column += Wide * width)
    tile(std::integral_constant<int, Wide>(), column, AllLanes<float>());
  for (; Wide > 2 && column + 2 * width <= block.columns; column += 2 * width)
    tile(std::integral_constant<int, std::min(Wide, 2)>(), column, AllLanes<float>());
  for (; column < block.columns; column += width) {
    tile(std::integral_constant<int, 1>(), column,
         FirstLanes<Tag<float>>(std::min<Index>(block.columns - column, width)));
  }
}

/// In sliding.cpp.
ChannelScheme sliding_scheme(const Axis& planes, const Axis& line);

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
