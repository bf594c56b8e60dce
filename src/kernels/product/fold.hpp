#pragma once

#include "kernels/product/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Writes the finished sums in a to c, through the epilogue.
template <class T>
void fold(const Block& block) {
  for (Index row = 0; row < block.rows; ++row) {
    const auto* sums = static_cast<const T*>(advance(block.a, row * block.a_row_stride));
    auto* c = static_cast<T*>(advance(block.c, row * block.c_row_stride));
    for (Index column = 0; column < block.columns; column += lanes<T>) {
      const FirstLanes<Tag<T>> some(std::min<Index>(block.columns - column, lanes<T>));
      Vec<T> tile[1][1] = {{some.load(sums + column)}};
      store_tile(tile, block, c + column, column, some);
    }
  }
  if (block.epilogue.activation != Activation::none)
    activate_rows(block.epilogue.activation, static_cast<T*>(block.c), block.c_row_stride, block.rows,
                  block.columns);
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
