#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/product/repeat.hpp"
#include "kernels/product/tile.hpp"
#include "kernels/shuffles.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Calls `use` with the tag of the shortest vector that holds `count` elements. A long one would straddle two
/// cache lines on most rows.
template <class T, class Use>
HWY_INLINE auto with_shortest_vector(Index count, const Use& use) {
  const Index bytes = count * Index{sizeof(T)};
  if (bytes <= 16) return use(hn::CappedTag<T, 16 / sizeof(T)>());
  return bytes <= 32 ? use(hn::CappedTag<T, 32 / sizeof(T)>()) : use(Tag<T>());
}

/// Writes c = alpha·sum + beta·c to some lanes, with the bits of a tile's epilogue.
template <class D>
class ScaledStore {
  using T = hn::TFromD<D>;

 public:
  HWY_INLINE ScaledStore(const Epilogue& epilogue, Index columns)
      : some_(columns),
        alpha_(static_cast<T>(epilogue.alpha)),
        beta_(static_cast<T>(epilogue.beta)),
        reads_c_(epilogue.beta != 0),
        is_plain_(epilogue.alpha == 1 && !reads_c_) {}

  /// For `Rows` rows of c from `c`, which it moves past them.
  template <int Rows>
  HWY_INLINE void write(hn::Vec<D> (&sums)[Rows], void*& c, Index row_stride) const {
    HWY_LIKELY(is_plain_) ? write_rows<true>(sums, c, row_stride) : write_rows<false>(sums, c, row_stride);
  }

 private:
  template <bool IsPlain, int Rows>
  HWY_INLINE void write_rows(hn::Vec<D> (&sums)[Rows], void*& c, Index row_stride) const {
    for_each_constant<Rows>([&](auto r) OARLOCK_INLINE_LAMBDA {
      asm("" : "+r"(c));  // Or g++ works out every row's address beforehand, and spills them.
      if constexpr (!IsPlain) {
        const auto alpha = hn::Set(D(), alpha_);
        sums[r] = reads_c_ ? fma(sums[r], alpha, hn::Set(D(), beta_) * some_.load(static_cast<const T*>(c)))
                           : sums[r] * alpha;
      }
      some_.store(sums[r], static_cast<T*>(c));
      c = advance(c, row_stride);
    });
  }

  FirstLanes<D> some_;
  T alpha_;
  T beta_;
  bool reads_c_;
  bool is_plain_;
};

/// Stops the compiler from finishing one chain before it begins the next.
template <class V, int Count>
HWY_INLINE void keep_in_order(V (&sums)[Count]) {
  for_each_constant<Count>([&](auto i) OARLOCK_INLINE_LAMBDA { keep_in_register(sums[i]); });
}

template <class D, int Depth, bool Transposes>
HWY_INLINE void load_right(const void* b, Index line_stride, Index column_stride, Index columns,
                           hn::Vec<D> (&right)[Depth]) {
  using T = hn::TFromD<D>;
  constexpr int width = static_cast<int>(hn::MaxLanes(D()));
  if constexpr (!Transposes) {
    const FirstLanes<D> some(columns);
    for_each_constant<Depth>([&](auto k) OARLOCK_INLINE_LAMBDA {
      right[k] = some.load(static_cast<const T*>(b));
      b = advance(b, line_stride);
      asm("" : "+r"(b));  // Or g++ keeps each offset on the stack.
    });
  } else {
    const FirstLanes<D> some(Depth);
    hn::Vec<D> square[width];
    for_each_constant<width>([&](auto j) OARLOCK_INLINE_LAMBDA {
      square[j] = j < columns ? some.load(static_cast<const T*>(b)) : hn::Zero(D());
      b = advance(b, column_stride);
      asm("" : "+r"(b));
    });
    transpose_square(D(), square);
    for_each_constant<Depth>([&](auto k) OARLOCK_INLINE_LAMBDA { right[k] = square[k]; });
  }
}

/// Products whose right operand fits in `Depth` vectors.
template <class D, int Depth, bool Transposes>
void multiply_tiny(const Block& block, const Repeats& repeats) {
  using T = hn::TFromD<D>;
  // A long chain needs others beside it, and a large matrix its successor prefetched.
  constexpr bool is_deep = Depth > 8;
  const D d;
  // Copies, so that stores to c cannot seem to change them.
  const Index rows = block.rows, columns = block.columns, a_row = block.a_row_stride,
              c_row = block.c_row_stride;
  const Index b_line = block.b_line_stride, b_column = block.b_column_stride;
  const ScaledStore<D> output(block.epilogue, columns);
  for (Repeats batch = repeats; batch.count > 0; --batch.count) {
    hn::Vec<D> right[Depth];
    load_right<D, Depth, Transposes>(batch.b, b_line, b_column, columns, right);
    const void* a = std::exchange(batch.a, advance(batch.a, batch.a_stride));
    void* c = std::exchange(batch.c, advance(batch.c, batch.c_stride));
    batch.b = advance(batch.b, batch.b_stride);
    if (is_deep && block.streams_a && batch.count > 1) {
      for (Index line = 0; line < std::min<Index>(std::max<Index>(rows, Depth), 16); ++line) {
        prefetch_to_l1(advance(batch.a, line * a_row));
        prefetch_to_l1(advance(batch.b, line * (Transposes ? b_column : b_line)));
        prefetch_to_l1(advance(batch.c, line * c_row));
      }
    }
    const auto multiply_rows = [&]<int Rows>(std::integral_constant<int, Rows>) OARLOCK_INLINE_LAMBDA {
      const T* left[Rows];
      hn::Vec<D> sums[Rows];
      for_each_constant<Rows>([&](auto r) OARLOCK_INLINE_LAMBDA {
        // A plain pointer for each row lets a broadcast stay fused with its FMA.
        asm("" : "+r"(a));
        left[r] = static_cast<const T*>(std::exchange(a, advance(a, a_row)));
        sums[r] = hn::Zero(d);
      });
      for_each_constant<Depth>([&](auto k) OARLOCK_INLINE_LAMBDA {
        for_each_constant<Rows>(
            [&](auto r) OARLOCK_INLINE_LAMBDA { sums[r] = fma(hn::Set(d, left[r][k]), right[k], sums[r]); });
        if (Rows > 1) keep_in_order(sums);
      });
      output.write(sums, c, c_row);
    };
    Index rows_left = rows;
    if constexpr (is_deep) {
      for (; vector_registers == 32 && rows_left >= 8; rows_left -= 8)
        multiply_rows(std::integral_constant<int, 8>());
      for (; rows_left >= 4; rows_left -= 4) multiply_rows(std::integral_constant<int, 4>());
    }
    for (; rows_left > 0; --rows_left) multiply_rows(std::integral_constant<int, 1>());
  }
}

template <class D, int... Steps>
BatchKernel tiny_kernel_of_depth(Index depth, bool transposes, std::integer_sequence<int, Steps...>) {
  static constexpr BatchKernel plain[] = {multiply_tiny<D, Steps + 1, false>...};
  static constexpr BatchKernel transposing[] = {
      multiply_tiny<D, std::min<int>(Steps + 1, hn::MaxLanes(D())), true>...};
  return (transposes ? transposing : plain)[depth - 1];
}

template <class T>
BatchKernel tiny_kernel(Index columns, Index depth, bool transposes_b);

/// For few rows and a wide b, whose strips make a batch.
template <class T>
void multiply_many_strips(const Block& block, const Repeats& repeats) {
  Block whole = block, last = block;
  whole.columns = lanes<T>;
  last.columns = (block.columns - 1) % lanes<T> + 1;
  const Index before_last = block.columns - last.columns;
  const bool transposes = block.b_column_stride != sizeof(T);
  const BatchKernel on_whole = tiny_kernel<T>(whole.columns, block.depth, transposes);
  const BatchKernel on_last = tiny_kernel<T>(last.columns, block.depth, transposes);
  for_each_member(whole, repeats, [&]() OARLOCK_INLINE_LAMBDA {
    on_whole(whole, {.a = whole.a,
                     .b = whole.b,
                     .c = whole.c,
                     .count = before_last / lanes<T>,
                     .b_stride = lanes<T> * block.b_column_stride,
                     .c_stride = sizeof(Vec<T>)});
    on_last(last, {.a = whole.a,
                   .b = advance(whole.b, before_last * block.b_column_stride),
                   .c = static_cast<T*>(whole.c) + before_last});
  });
}

template <class T>
BatchKernel tiny_kernel(Index columns, Index depth, bool transposes_b) {
  if (columns > lanes<T>) return multiply_many_strips<T>;
  constexpr int deepest = tiny_depth_of(this_isa);
  constexpr int deepest_if_short = std::min(deepest, 8);
  const Index count = depth > deepest_if_short ? lanes<T> : transposes_b ? std::max(columns, depth) : columns;
  return with_shortest_vector<T>(count, [&]<class D>(D) OARLOCK_INLINE_LAMBDA {
    constexpr int depths = hn::MaxLanes(D()) == lanes<T> ? deepest : deepest_if_short;
    return tiny_kernel_of_depth<D>(depth, transposes_b, std::make_integer_sequence<int, depths>());
  });
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
