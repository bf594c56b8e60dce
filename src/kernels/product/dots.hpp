#pragma once

#include <algorithm>

#include "kernels/formats/halves.hpp"
#include "kernels/product/plain.hpp"
#include "kernels/shuffles.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// What one row prefetches, as a CPU's own prefetcher loses track of eight columns.
template <int Columns>
class UpcomingLines {
 public:
  HWY_INLINE UpcomingLines(const Block& block, const void* first, Index depth_bytes)
      : UpcomingLines(block, first,
                      block.b_panel_stride <= cache_line && block.b_column_stride > 0 &&
                          block.b_column_stride < depth_bytes + cache_line) {}

  HWY_INLINE void prefetch_and_move() {
    for_each_constant<Columns>([&](auto j)
                                   OARLOCK_INLINE_LAMBDA { prefetch_to_l1(lines_.template at<char>(j)); });
    lines_.move(step_);
  }

 private:
  /// Where the columns lie end to end, the next ones are fetched in the order of their addresses.
  HWY_INLINE UpcomingLines(const Block& block, const void* first, bool is_one_run)
      : lines_(advance(first,
                       is_one_run ? std::max<Index>(Columns * block.b_column_stride, 4096) : 8 * cache_line),
               is_one_run ? cache_line : block.b_column_stride),
        step_(is_one_run ? Columns * block.b_panel_stride : block.b_panel_stride) {}

  Cursors<Columns> lines_;
  Index step_;
};

/// Rows × Columns dot products, each summed lane by lane and then across its lanes.
template <class T, int Rows, int Columns, class B = T>
void dot_tile(const Block& block, Index row, Index column, Lookahead& shared_lookahead) {
  constexpr int width = lanes<T>;
  constexpr int line = panel_columns<T>;
  constexpr int count = Rows * Columns;
  Cursors<Rows> a(advance(block.a, row * block.a_row_stride), block.a_row_stride);
  Cursors<Columns> b(advance(block.b, column * block.b_column_stride), block.b_column_stride);
  const Index b_step = block.b_panel_stride;
  UpcomingLines<Columns> upcoming(block, b.template at<T>(0), block.depth * Index{sizeof(B)});
  Lookahead lookahead = shared_lookahead;

  // Indices are constants from the start, or g++ keeps the cursors and some sums on the stack.
  Vec<T> sums[count];
  for_each_constant<count>([&](auto i) OARLOCK_INLINE_LAMBDA { sums[i] = hn::Zero(Tag<T>()); });
  const auto accumulate = [&](Index offset, const auto& some, Index steps) OARLOCK_INLINE_LAMBDA {
    Vec<T> left[Rows];
    for_each_constant<Rows>([&](auto r)
                                OARLOCK_INLINE_LAMBDA { left[r] = some.load(a.template at<T>(r) + offset); });
    for_each_constant<Columns>([&](auto j) OARLOCK_INLINE_LAMBDA {
      const B* from = b.template at<B>(j) + offset;
      Vec<T> right = steps == width ? load_as<T>(from) : load_first_as<T>(from, steps);
      if (Rows > 1) keep_in_register(right);
      for_each_constant<Rows>([&](auto r) OARLOCK_INLINE_LAMBDA {
        sums[r * Columns + j] = fma(left[r], right, sums[r * Columns + j]);
      });
    });
  };
  Index left_over = block.depth;
  for (; left_over >= line; left_over -= line) {
    OARLOCK_UNROLL
    for (int offset = 0; offset < line; offset += width) accumulate(offset, AllLanes<T>(), width);
    a.move(cache_line);
    b.move(b_step);
    if constexpr (Columns == 8) {
      upcoming.prefetch_and_move();
    } else {
      for_each_constant<Columns>([&](auto j) OARLOCK_INLINE_LAMBDA { lookahead.prefetch<j>(); });
      lookahead.move(Columns);
    }
  }
  for (Index offset = 0; offset < left_over; offset += width) {
    const Index steps = std::min<Index>(left_over - offset, width);
    accumulate(offset, FirstLanes<Tag<T>>(steps), steps);
  }
  shared_lookahead.continue_from(lookahead);

  total_each<T>(sums);
  HWY_ALIGN T totals[count + width];
  for_each_constant<(count + width - 1) / width>(
      [&](auto i) OARLOCK_INLINE_LAMBDA { store(sums[i], totals + i * width); });

  const hn::CappedTag<T, Columns> d;
  constexpr int piece = static_cast<int>(hn::MaxLanes(decltype(d)()));
  const auto alpha = hn::Set(d, static_cast<T>(block.epilogue.alpha));
  const auto beta = hn::Set(d, static_cast<T>(block.epilogue.beta));
  const bool reads_c = block.epilogue.beta != 0;
  const Index c_row_stride = block.c_row_stride;
  T* first = static_cast<T*>(advance(block.c, row * c_row_stride)) + column;
  OARLOCK_UNROLL
  for (int i = 0; i < count; i += piece) {
    T* c = static_cast<T*>(advance(first, i / Columns * c_row_stride)) + i % Columns;
    const auto total = hn::LoadU(d, totals + i);
    hn::StoreU(reads_c ? fma(total, alpha, beta * hn::LoadU(d, c)) : total * alpha, d, c);
  }
}

template <class T>
void multiply_by_dots(const Block& block) {
  // 4 × 4 sums and 5 operands fit 32 registers, and 2 × 4 fit 16.
  constexpr int tall = vector_registers == 32 ? 4 : 2;
  using Tile = void (*)(const Block&, Index, Index, Lookahead&);
  static constexpr Tile wide[] = {dot_tile<T, 1, 4>, dot_tile<T, 2, 4>, dot_tile<T, tall / 2 + 1, 4>,
                                  dot_tile<T, tall, 4>};
  static constexpr Tile single[] = {dot_tile<T, 1, 1>, dot_tile<T, 2, 1>, dot_tile<T, tall / 2 + 1, 1>,
                                    dot_tile<T, tall, 1>};

  Lookahead lookahead(block.ahead,
                      ceil_div(block.rows, tall) * block.columns * (block.depth / panel_columns<T>));
  Index column = 0;
  if (block.rows == 1) {
    for (; column + 8 <= block.columns; column += 8) dot_tile<T, 1, 8>(block, 0, column, lookahead);
  }
  while (column < block.columns) {
    const bool is_wide = column + 4 <= block.columns;
    for (Index row = 0; row < block.rows; row += tall) {
      const Index rows = std::min<Index>(block.rows - row, tall);
      const Tile tile = is_wide ? wide[rows - 1] : single[rows - 1];
      tile(block, row, column, lookahead);
    }
    column += is_wide ? 4 : 1;
  }
}

/// For a row or two, which leave the time to widen b as it is read.
template <class Half>
void dots_on_halves(const Block& block) {
  Lookahead none;
  for (Index column = 0; column < block.columns;) {
    const bool is_wide = column + 8 <= block.columns;
    for (Index row = 0; row < block.rows; ++row)
      (is_wide ? dot_tile<float, 1, 8, Half> : dot_tile<float, 1, 1, Half>)(block, row, column, none);
    column += is_wide ? 8 : 1;
  }
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
