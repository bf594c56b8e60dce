#pragma once

#include "kernels/product/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Keeps a's elements in registers while b's rows stream past.
template <class T>
void multiply_one_row(const Block& block) {
  Vec<T> left[one_row_depth];
  OARLOCK_UNROLL
  for (int k = 0; k < one_row_depth; ++k)
    left[k] = splat(*static_cast<const T*>(advance(block.a, k * block.a_step_stride)));
  Cursors<one_row_depth> b(block.b, block.b_line_stride);

  Index column = 0;
  const auto multiply = [&]<int Vectors>(std::integral_constant<int, Vectors>,
                                         const auto& some) OARLOCK_INLINE_LAMBDA {
    Vec<T> sums[1][Vectors];
    OARLOCK_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      sums[0][v] = hn::Zero(Tag<T>());
      OARLOCK_UNROLL
      for (int k = 0; k < one_row_depth; ++k)
        sums[0][v] = fma(left[k], some.load(b.template at<T>(k) + v * lanes<T>), sums[0][v]);
    }
    store_tile(sums, block, static_cast<T*>(block.c) + column, column, some);
    b.move(Vectors * lanes<T> * Index{sizeof(T)});
    column += Vectors * lanes<T>;
  };
  while (column + 4 * lanes<T> <= block.columns) multiply(std::integral_constant<int, 4>(), AllLanes<T>());
  while (column < block.columns)
    multiply(std::integral_constant<int, 1>(),
             FirstLanes<Tag<T>>(std::min<Index>(block.columns - column, lanes<T>)));
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
