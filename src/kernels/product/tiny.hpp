#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/product/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

inline constexpr int tiny_depth = lanes<float> == 1 ? 4 : vector_registers / 2;

/// Products whose right operand fits in `Depth` vectors. Rows are independent, so the CPU overlaps their
/// chains.
template <class D, int Depth>
void multiply_tiny(const Block& block, const Repeats& repeats) {
  using T = hn::TFromD<D>;
  const D d;
  const FirstLanes<D> some(block.columns);
  const auto alpha = hn::Set(d, static_cast<T>(block.epilogue.alpha));
  const auto beta = hn::Set(d, static_cast<T>(block.epilogue.beta));
  const Block shape = block;  // Copies, so that stores to c cannot seem to change them.
  const Repeats batch = repeats;

  const auto multiply_all = [&](auto finish) OARLOCK_INLINE_LAMBDA {
    const void* a = shape.a;
    const void* b = shape.b;
    void* c = shape.c;
    for (Index left = batch.count; left > 0; --left) {
      hn::Vec<D> right[Depth];
      OARLOCK_UNROLL
      for (int k = 0; k < Depth; ++k)
        right[k] = some.load(static_cast<const T*>(advance(b, k * shape.b_line_stride)));
      const auto* a_row = static_cast<const T*>(a);
      auto* c_row = static_cast<T*>(c);
      for (Index rows = shape.rows; rows > 0; --rows) {
        auto sum = hn::Zero(d);
        OARLOCK_UNROLL
        for (int k = 0; k < Depth; ++k) sum = fma(hn::Set(d, a_row[k]), right[k], sum);
        some.store(finish(sum, c_row), c_row);
        a_row = static_cast<const T*>(advance(a_row, shape.a_row_stride));
        c_row = static_cast<T*>(advance(c_row, shape.c_row_stride));
      }
      a = advance(a, batch.a_stride);
      b = advance(b, batch.b_stride);
      c = advance(c, batch.c_stride);
    }
  };
  const bool reads_c = block.epilogue.beta != 0;
  if (!reads_c && block.epilogue.alpha == 1) return multiply_all([](auto sum, const T*) { return sum; });
  multiply_all(
      [&](auto sum, const T* c) { return reads_c ? fma(sum, alpha, beta * some.load(c)) : sum * alpha; });
}

template <class D, int... Steps>
HWY_INLINE void multiply_tiny_of_depth(const Block& block, const Repeats& repeats,
                                       std::integer_sequence<int, Steps...>) {
  static constexpr std::array kernels{multiply_tiny<D, Steps + 1>...};
  kernels[static_cast<std::size_t>(block.depth - 1)](block, repeats);
}

/// Uses the shortest vector that holds a row: a long one would straddle two cache lines on most rows.
template <class T>
void multiply_tiny(const Block& block, const Repeats& repeats) {
  constexpr auto short_depths = std::make_integer_sequence<int, std::min(tiny_depth, 8)>();
  const Index row_bytes = block.depth <= 8 ? block.columns * Index{sizeof(T)} : cache_line;
  if (row_bytes <= 16)
    return multiply_tiny_of_depth<hn::CappedTag<T, 16 / sizeof(T)>>(block, repeats, short_depths);
  if (row_bytes <= 32)
    return multiply_tiny_of_depth<hn::CappedTag<T, 32 / sizeof(T)>>(block, repeats, short_depths);
  multiply_tiny_of_depth<Tag<T>>(block, repeats, std::make_integer_sequence<int, tiny_depth>());
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
