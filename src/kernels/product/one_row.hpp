#pragma once

#include "kernels/product/fold.hpp"
#include "kernels/product/plain.hpp"
#include "kernels/product/tiny.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Keeps `Steps` elements of a in registers while as many rows of b stream past, and moves on by that many.
template <class T, int Steps>
HWY_INLINE void add_rows(Block& block) {
  Vec<T> left[Steps];
  for_each_constant<Steps>([&](auto k) OARLOCK_INLINE_LAMBDA {
    left[k] = splat(*static_cast<const T*>(advance(block.a, k * block.a_step_stride)));
  });
  Cursors<Steps> b(block.b, block.b_line_stride);

  Index column = 0;
  const auto multiply = [&]<int Vectors>(std::integral_constant<int, Vectors>,
                                         const auto& some) OARLOCK_INLINE_LAMBDA {
    T* c = static_cast<T*>(block.c) + column;
    Vec<T> sums[1][Vectors];
    for_each_constant<Vectors>([&](auto v) OARLOCK_INLINE_LAMBDA { sums[0][v] = hn::Zero(Tag<T>()); });
    for_each_constant<Steps * Vectors>([&](auto i) OARLOCK_INLINE_LAMBDA {
      constexpr int k = i / Vectors;
      constexpr int v = i % Vectors;
      sums[0][v] = fma(left[k], some.load(b.template at<T>(k) + v * lanes<T>), sums[0][v]);
    });
    store_tile(sums, block, c, column, some);
    b.move(Vectors * lanes<T> * Index{sizeof(T)});
    column += Vectors * lanes<T>;
  };
  while (column + 4 * lanes<T> <= block.columns) multiply(std::integral_constant<int, 4>(), AllLanes<T>());
  while (column < block.columns)
    multiply(std::integral_constant<int, 1>(),
             FirstLanes<Tag<T>>(std::min<Index>(block.columns - column, lanes<T>)));
  block.a = advance(block.a, Steps * block.a_step_stride);
  block.b = advance(block.b, Steps * block.b_line_stride);
  block.depth -= Steps;
}

template <class T>
void multiply_one_row(const Block& whole) {
  Block block = whole;
  for (; block.depth >= one_row_depth; block.epilogue.beta = 1) add_rows<T, one_row_depth>(block);
  // A copy, so that `block` can live in registers.
  if (block.depth > 0) multiply_by_tiles<T>(Block(block));
}

/// A thin row has too few sums to hide an FMA's latency, so `Chains` depth blocks are summed side by side.
template <class D, int Chains>
HWY_INLINE void add_depth_blocks(Block& block, Index depth) {
  using T = hn::TFromD<D>;
  const D d;
  const FirstLanes<D> some(block.columns);
  Cursors<Chains> a(block.a, depth * block.a_step_stride);
  Cursors<Chains> b(block.b, depth * block.b_line_stride);
  hn::Vec<D> sums[Chains];
  for_each_constant<Chains>([&](auto i) OARLOCK_INLINE_LAMBDA { sums[i] = hn::Zero(d); });
  for (Index left = depth; left > 0; --left, a.move(block.a_step_stride), b.move(block.b_line_stride)) {
    for_each_constant<Chains>([&](auto i) OARLOCK_INLINE_LAMBDA {
      sums[i] = fma(hn::Set(d, *a.template at<T>(i)), some.load(b.template at<T>(i)), sums[i]);
    });
  }
  for_each_constant<Chains>([&](auto i) OARLOCK_INLINE_LAMBDA {
    hn::Vec<D> sum[] = {sums[i]};
    ScaledStore<D>(block.epilogue, block.columns).write(sum, block.c, 0);
    block.epilogue.beta = 1;
  });
  block.a = advance(block.a, Chains * depth * block.a_step_stride);
  block.b = advance(block.b, Chains * depth * block.b_line_stride);
  block.depth -= Chains * depth;
}

template <class T>
void multiply_thin_row(const Block& whole) {
  constexpr int chains = 6;
  with_shortest_vector<T>(whole.columns, [&]<class D>(D) OARLOCK_INLINE_LAMBDA {
    Block block = whole;
    while (block.depth >= chains * block.depth_block) add_depth_blocks<D, chains>(block, block.depth_block);
    while (block.depth > 0) add_depth_blocks<D, 1>(block, std::min(block.depth, block.depth_block));
  });
}

/// Adds up to a square of b, from `step` and `column`, which is transposed in registers.
template <class T, bool IsWhole>
HWY_INLINE Vec<T> add_square(const Block& block, Index step, Index steps, Index column, Vec<T> sum) {
  constexpr int width = lanes<T>;
  const LastLanes<T, !IsWhole> some(steps);
  const void* b = advance(block.b, column * block.b_column_stride + step * Index{sizeof(T)});
  Vec<T> square[width];
  for_each_constant<width>([&](auto j) OARLOCK_INLINE_LAMBDA {
    square[j] = some.load(static_cast<const T*>(b));
    // A CPU's own prefetcher loses track of sixteen streams.
    if (this_isa == Isa::avx512) prefetch_to_l2(advance(b, width * block.b_column_stride));
    if (IsWhole || column + j + 1 < block.columns) b = advance(b, block.b_column_stride);
    asm("" : "+r"(b));
  });
  transpose_square<T>(square);
  const T* left = static_cast<const T*>(block.a) + step;
  for_each_constant<width>([&](auto k) OARLOCK_INLINE_LAMBDA {
    if (IsWhole || k < steps) sum = fma(splat(left[k]), square[k], sum);
  });
  return sum;
}

/// Sums `Count` vectors of columns side by side.
template <class T, int Count>
HWY_INLINE void add_transposed_columns(const Block& block, Index column) {
  const Index columns = std::min<Index>(block.columns - column, lanes<T>);
  Epilogue epilogue = block.epilogue;
  for (Index step = 0; step < block.depth; epilogue.beta = 1) {
    const Index end = std::min(step + block.depth_block, block.depth);
    Vec<T> sums[Count];
    for_each_constant<Count>([&](auto v) OARLOCK_INLINE_LAMBDA { sums[v] = hn::Zero(Tag<T>()); });
    // Whole lines at a time: columns whose lines collide in the cache would not find them again.
    for (; columns == lanes<T> && step + panel_columns<T> <= end; step += panel_columns<T>) {
      for_each_constant<Count>([&](auto v) OARLOCK_INLINE_LAMBDA {
        for (int i = 0; i < panel_columns<T>; i += lanes<T>)
          sums[v] = add_square<T, true>(block, step + i, lanes<T>, column + v * lanes<T>, sums[v]);
      });
    }
    for (; step < end; step = std::min(step + lanes<T>, end)) {
      for_each_constant<Count>([&](auto v) OARLOCK_INLINE_LAMBDA {
        sums[v] = add_square<T, false>(block, step, std::min<Index>(end - step, lanes<T>),
                                       column + v * lanes<T>, sums[v]);
      });
    }
    void* c = static_cast<T*>(block.c) + column;
    ScaledStore<Tag<T>>(epilogue, columns).write(sums, c, sizeof(Vec<T>));
  }
}

/// For a and b that are both contiguous along k. Unlike dot products, it sums in a tile's order.
template <class T>
void multiply_transposed_row(const Block& block) {
  // A short vector's shuffles are too few to hide its chain of FMAs.
  constexpr int together = std::clamp(panel_columns<float> / lanes<T>, 1, 4);
  Index column = 0;
  for (; together > 1 && column + together * lanes<T> <= block.columns; column += together * lanes<T>)
    add_transposed_columns<T, together>(block, column);
  for (; column < block.columns; column += lanes<T>) add_transposed_columns<T, 1>(block, column);
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
