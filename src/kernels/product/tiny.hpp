#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/product/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

inline constexpr int tiny_depth = lanes<float> == 1 ? 4 : vector_registers / 2;

/// Stops the compiler from finishing one chain before it begins the next.
template <class V, int Count>
HWY_INLINE void keep_in_order(V (&sums)[Count]) {
  OARLOCK_UNROLL
  for (V& sum : sums) keep_in_register(sum);
}

/// Products whose right operand fits in `Depth` vectors.
template <class D, int Depth>
void multiply_tiny(const Block& block, const Repeats& repeats) {
  using T = hn::TFromD<D>;
  // A long chain needs others beside it, and a large matrix its successor prefetched.
  constexpr bool is_deep = Depth > 8;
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
    for (Index count = batch.count; count > 0; --count) {
      hn::Vec<D> right[Depth];
      OARLOCK_UNROLL
      for (int k = 0; k < Depth; ++k) {
        right[k] = some.load(static_cast<const T*>(advance(b, k * shape.b_line_stride)));
        if (is_deep) prefetch_to_l1(advance(b, k * shape.b_line_stride + batch.b_stride));
      }
      const auto* a_row = static_cast<const T*>(a);
      auto* c_row = static_cast<T*>(c);
      const auto multiply_rows = [&]<int Rows>(std::integral_constant<int, Rows>) OARLOCK_INLINE_LAMBDA {
        const T* left[Rows];
        hn::Vec<D> sums[Rows];
        OARLOCK_UNROLL
        for (int r = 0; r < Rows; ++r, a_row = static_cast<const T*>(advance(a_row, shape.a_row_stride))) {
          if (is_deep) prefetch_to_l1(advance(a_row, batch.a_stride));
          left[r] = a_row;
          sums[r] = hn::Zero(d);
        }
        OARLOCK_UNROLL
        for (int k = 0; k < Depth; ++k) {
          OARLOCK_UNROLL
          for (int r = 0; r < Rows; ++r) sums[r] = fma(hn::Set(d, left[r][k]), right[k], sums[r]);
          if (Rows > 1) keep_in_order(sums);
        }
        OARLOCK_UNROLL
        for (int r = 0; r < Rows; ++r, c_row = static_cast<T*>(advance(c_row, shape.c_row_stride))) {
          if (is_deep) prefetch_to_l1(advance(c_row, batch.c_stride));
          some.store(finish(sums[r], c_row), c_row);
        }
      };
      Index rows = shape.rows;
      if constexpr (is_deep) {
        for (; rows >= 4; rows -= 4) multiply_rows(std::integral_constant<int, 4>());
      }
      for (; rows > 0; --rows) multiply_rows(std::integral_constant<int, 1>());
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
