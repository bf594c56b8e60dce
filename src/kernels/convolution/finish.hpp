#pragma once

#include "kernels/convolution/kernels.hpp"
#include "kernels/math.hpp"
#include "kernels/product/tile.hpp"

// What becomes of a tile of pixels.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Those that are short enough for each tile to apply in registers. The others take a pass of their own.
constexpr bool is_applied_by_tiles(Activation activation) {
  using enum Activation;
  return activation == none || activation == relu || activation == relu6 || activation == hardswish;
}

/// The steps of `store_tile`. Row r lies `offset_of(r)` bytes into the block's c.
template <int Rows, int Vectors, class Last, class Offsets>
HWY_INLINE void store_pixels(Vec<float> (&sums)[Rows][Vectors], const PixelBlock& block, Index column,
                             const Last& last, const Offsets& offset_of) {
  constexpr int width = lanes<float>;
  const auto read = [&](const void* row, int v) OARLOCK_INLINE_LAMBDA {
    const float* from = static_cast<const float*>(row) + column + v * width;
    return v == Vectors - 1 ? last.load(from) : load(from);
  };
  const auto change_each = [&](const auto& change) OARLOCK_INLINE_LAMBDA {
    OARLOCK_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i)
      sums[i / Vectors][i % Vectors] = change(sums[i / Vectors][i % Vectors], i / Vectors, i % Vectors);
  };
  if (const float* scale = block.scale)
    change_each([&](Vec<float> sum, int, int v) OARLOCK_INLINE_LAMBDA { return sum * read(scale, v); });
  if (const void* addend = block.addend) {
    change_each([&](Vec<float> sum, int r, int v)
                    OARLOCK_INLINE_LAMBDA { return sum + read(advance(addend, offset_of(r)), v); });
  }
  if (const void* bias = block.epilogue.bias)
    change_each([&](Vec<float> sum, int, int v) OARLOCK_INLINE_LAMBDA { return sum + read(bias, v); });
  if (block.epilogue.activation == Activation::relu) {
    change_each([](Vec<float> sum, int, int) OARLOCK_INLINE_LAMBDA { return Math<float>::relu(sum); });
  } else if (block.epilogue.activation == Activation::hardswish) {
    change_each([](Vec<float> sum, int, int) OARLOCK_INLINE_LAMBDA { return Math<float>::hardswish(sum); });
  } else if (block.epilogue.activation == Activation::relu6) {
    change_each([](Vec<float> sum, int, int) OARLOCK_INLINE_LAMBDA { return Math<float>::relu6(sum); });
  }
  float* c = static_cast<float*>(block.c) + column;
  OARLOCK_UNROLL
  for (int r = 0; r < Rows; ++r) {
    auto* to = static_cast<float*>(advance(c, offset_of(r)));
    OARLOCK_UNROLL
    for (int v = 0; v + 1 < Vectors; ++v) store(sums[r][v], to + v * width);
    last.store(sums[r][Vectors - 1], to + (Vectors - 1) * width);
  }
}

/// The lane of a line of f32 or i32 that holds a column.
template <class Word>
HWY_INLINE const Word* lane_of(const void* panels, Index panel_stride, Index column) {
  const auto number = static_cast<std::size_t>(column);
  return static_cast<const Word*>(advance(panels, static_cast<Index>(number / panel_width) * panel_stride)) +
         number % panel_width;
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
