#pragma once

#include "kernels/product/kernels.hpp"
#include "kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Points a block at each member's operands in turn, and calls `multiply`.
template <class Multiply>
HWY_INLINE void for_each_member(Block& block, const Repeats& repeats, const Multiply& multiply) {
  for (Index member = 0; member < repeats.count; ++member) {
    block.a = advance(repeats.a, member * repeats.a_stride);
    block.b = advance(repeats.b, member * repeats.b_stride);
    block.c = advance(repeats.c, member * repeats.c_stride);
    multiply();
  }
}

/// A `BatchKernel` from a `BlockKernel`.
template <BlockKernel Multiply>
void repeat(const Block& shape, const Repeats& repeats) {
  Block block = shape;
  for_each_member(block, repeats, [&]() OARLOCK_INLINE_LAMBDA { Multiply(block); });
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
