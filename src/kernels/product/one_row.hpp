#pragma once

#include "kernels/product/tiling.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// As many streams as a CPU follows at full speed.
inline constexpr int one_row_depth = 8;

/// Keeps `one_row_depth` elements of a in registers while as many rows of b stream past.
template <class T>
HWY_INLINE void add_rows(const Block& block) {
  Vec<T> left[one_row_depth];
  for_each_constant<one_row_depth>([&](auto k) OARLOCK_INLINE_LAMBDA {
    left[k] = splat(*static_cast<const T*>(advance(block.a, k * block.a_step_stride)));
  });
  Cursors<one_row_depth> b(block.b, block.b_line_stride);

  Index column = 0;
  const auto multiply = [&]<int Vectors>(std::integral_constant<int, Vectors>,
                                         const auto& some) OARLOCK_INLINE_LAMBDA {
    Vec<T> sums[1][Vectors];
    for_each_constant<Vectors>([&](auto v) OARLOCK_INLINE_LAMBDA { sums[0][v] = hn::Zero(Tag<T>()); });
    for_each_constant<one_row_depth * Vectors>([&](auto i) OARLOCK_INLINE_LAMBDA {
      constexpr int k = i / Vectors;
      constexpr int v = i % Vectors;
      sums[0][v] = fma(left[k], some.load(b.template at<T>(k) + v * lanes<T>), sums[0][v]);
    });
    store_tile(sums, block, static_cast<T*>(block.c) + column, column, some);
    b.move(Vectors * lanes<T> * Index{sizeof(T)});
    column += Vectors * lanes<T>;
  };
  while (column + 4 * lanes<T> <= block.columns) multiply(std::integral_constant<int, 4>(), AllLanes<T>());
  while (column < block.columns)
    multiply(std::integral_constant<int, 1>(),
             FirstLanes<Tag<T>>(std::min<Index>(block.columns - column, lanes<T>)));
}

template <class T>
void multiply_one_row(const Block& whole) {
  Block block = whole;
  for (; block.depth >= one_row_depth; block.depth -= one_row_depth) {
    add_rows<T>(block);
    block.a = advance(block.a, one_row_depth * block.a_step_stride);
    block.b = advance(block.b, one_row_depth * block.b_line_stride);
    block.epilogue.beta = 1;
  }
  // A copy, so that `block` can live in registers.
  if (block.depth > 0) multiply_by_tiles<T>(Block(block));
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
