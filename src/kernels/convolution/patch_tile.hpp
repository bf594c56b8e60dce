#pragma once

// The product's tile over rows that are patches. It takes the same `Format`s.

#include "kernels/convolution/finish.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// In place, on some of the block's pixels. It is long, so tiles share it.
void activate_pixels(const PatchBlock& block, Range rows, Range columns);

/// Where each row's patch lies, as one moving pointer and the others' distances from it.
template <int Rows>
class Patches {
 public:
  HWY_INLINE Patches(const PatchBlock& block, Index row)
      : first_(static_cast<const std::byte*>(block.a) + block.patches[row]) {
    OARLOCK_UNROLL
    for (int r = 0; r < Rows; ++r) distances_[r] = block.patches[row + r] - block.patches[row];
  }

  HWY_INLINE void go_to(Index offset) { at_ = first_ + offset; }
  HWY_INLINE void move(Index bytes) {
    at_ += bytes;
    asm("" : "+r"(at_));
  }

  template <class T>
  HWY_INLINE const T* at(int row) {
#if HWY_ARCH_X86
    // Otherwise g++ computes each sum once, and runs out of registers.
    if (row != 0) asm volatile("" : "+r"(at_));
#endif
    return reinterpret_cast<const T*>(row == 0 ? at_ : at_ + distances_[row]);
  }

 private:
  const std::byte* first_;
  const std::byte* at_ = nullptr;
  Index distances_[Rows];
};

/// Adds one run's products to the sums. Without `Prefetches`, b is in the L1 cache.
template <class Format, bool Prefetches, int Rows, int Vectors, int Panels>
HWY_INLINE void multiply_run(Vec<typename Format::Sum> (&sums)[Rows][Vectors], Patches<Rows>& a,
                             Cursors<Panels> b, std::size_t lines, const auto& reader, Lookahead& lookahead) {
  using Word = typename Format::Word;
  constexpr int width = lanes<float>, line_steps = Format::steps_per_line;
  const auto multiply_lines = [&]<int Lines>(std::integral_constant<int, Lines>) OARLOCK_INLINE_LAMBDA {
    for_each_constant<Lines * line_steps>([&](auto step) OARLOCK_INLINE_LAMBDA {
      const auto line = [&](int p) OARLOCK_INLINE_LAMBDA {
        return b.template at<Word>(p) + step / line_steps * panel_width;
      };
      Vec<Word> right[Vectors];
      OARLOCK_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        right[v] = reader.template get<step % line_steps>(
            line(v * width / panel_width) + v * width % panel_width, v, AllLanes<float>());
      }
      OARLOCK_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const auto left = Format::left(a.template at<Word>(r) + step);
        OARLOCK_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          if constexpr (Vectors == 1 && std::floating_point<Word>) {
            sums[r][v] = fma(left, right[v], sums[r][v]);  // Then one instruction may broadcast too.
          } else {
            sums[r][v] = Format::multiply_add(left, right[v], sums[r][v]);
          }
        }
        if (!Prefetches || step % line_steps != 0) continue;
        OARLOCK_UNROLL
        for (int p = r; p < Panels; p += Rows)
          prefetch_to_l1(advance(line(p), lines_ahead(Rows, Panels, false) * cache_line));
        if (r == Rows - 1) lookahead.prefetch<step / line_steps>();
      }
    });
    a.move(Lines * line_steps * Index{sizeof(Word)});
    b.move(Lines * cache_line);
    if (Prefetches) lookahead.move(Lines);
  };
  constexpr int unroll = 4 / line_steps;
  for (; lines >= unroll; lines -= unroll) multiply_lines(std::integral_constant<int, unroll>());
  for (; lines != 0; --lines) multiply_lines(std::integral_constant<int, 1>());
}

template <int Rows, int Panels>
HWY_INLINE void prefetch_pixels(const PatchBlock& block, Index row, Index column) {
  OARLOCK_UNROLL
  for (int r = 0; r < Rows; ++r) {
    Cursors<1> pixel(static_cast<float*>(block.c) + column, 0);
    pixel.move(block.pixels[row + r]);
    OARLOCK_UNROLL
    for (int p = 0; p < Panels; ++p) prefetch_to_l1(pixel.at<float>(0) + p * panel_width);
  }
}

/// Tiles of Rows × Vectors down some of a block's rows, with every sum in a register. A format's
/// `PatchTotals` says what becomes of the sums before each run, and makes them f32 at the end.
template <class Format, bool Prefetches, int Rows, int Vectors>
void multiply_patches(const PatchBlock& block, Range rows, Index column, Lookahead& shared_lookahead) {
  using Sum = typename Format::Sum;
  constexpr int width = lanes<float>;
  constexpr int panels = (Vectors * width + panel_width - 1) / panel_width;
  constexpr std::size_t line_inputs = Format::steps_per_line * Format::inputs_per_step;

  const auto* first_line = lane_of<typename Format::Word>(block.b, block.b_panel_stride, column);
  const typename Format::template Reader<Vectors> reader(block, column);
  const Range columns{column, std::min(column + Vectors * width, block.columns)};
  const FirstLanes<Tag<float>> last(columns.size() - (Vectors - 1) * width);
  Lookahead lookahead = shared_lookahead;
  for (Index row = rows.begin; row < rows.end; row += Rows) {
    const auto pixel = [pixels = block.pixels + row](int r) OARLOCK_INLINE_LAMBDA { return pixels[r]; };
    Vec<Sum> sums[Rows][Vectors];
    OARLOCK_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = hn::Zero(Tag<Sum>());
    if (Prefetches || block.has_scattered_pixels) prefetch_pixels<Rows, panels>(block, row, column);

    Patches<Rows> a(block, row);
    typename Format::template PatchTotals<Rows, Vectors> totals;
    for (const Run& run : block.runs) {
      totals.begin_run(sums, a, run);
      a.go_to(run.offset);
      const Cursors<panels> b(first_line + static_cast<std::size_t>(run.step) / line_inputs * panel_width,
                              block.b_panel_stride);
      multiply_run<Format, Prefetches>(sums, a, b, static_cast<std::size_t>(run.inputs) / line_inputs, reader,
                                       lookahead);
    }
    Vec<float> tile[Rows][Vectors];
    totals.finish(sums, a, block, column, tile);
    store_pixels(tile, block, column, last, pixel);
    if (!is_applied_by_tiles(block.epilogue.activation)) activate_pixels(block, {row, row + Rows}, columns);
  }
  shared_lookahead.continue_from(lookahead);
}

/// Covers a block with those tiles, one strip of columns after another.
template <class Format>
class PatchTiling {
  static constexpr int width = lanes<float>;
  static constexpr int most_vectors = tile_vectors(this_isa, usual_tile_rows(this_isa));
  static constexpr Index strip = most_vectors * width;
  static constexpr Index lines_in_l1 = 512;

 public:
  static void multiply(const PatchBlock& block) {
    Lookahead next_block;
    if (block.ahead.runs != 0) {
      next_block = Lookahead(block.ahead, ceil_div(block.rows, tallest_tile_rows(this_isa)) *
                                              ceil_div(block.columns, strip) * lines_in<Format>(block));
    }
    for (Index column = 0; column < block.columns; column += strip) {
      const Index vectors = ceil_div(std::min(block.columns - column, strip), width);
      for_each_constant<most_vectors>([&](auto fewer) OARLOCK_INLINE_LAMBDA {
        if (vectors == most_vectors - fewer) multiply_strip<most_vectors - fewer>(block, column, next_block);
      });
    }
  }

 private:
  /// Tiles of two heights cover all but the shortest strips exactly.
  template <int Vectors>
  static HWY_INLINE void multiply_strip(const PatchBlock& block, Index column, Lookahead& next_block) {
    constexpr int tall = Vectors <= tile_vectors(this_isa, tallest_tile_rows(this_isa))
                             ? tallest_tile_rows(this_isa)
                             : usual_tile_rows(this_isa);
    Range rows{0, block.rows};
    const auto take = [&](auto height, auto prefetches, Index most_tiles) OARLOCK_INLINE_LAMBDA {
      const Range covered{rows.begin, rows.begin + std::min(most_tiles, rows.size() / height) * height};
      if (covered.size() > 0)
        multiply_patches<Format, prefetches, height, Vectors>(block, covered, column, next_block);
      rows.begin = covered.end;
    };
    const Index all = rows.size(), lines = lines_in<Format>(block) * ceil_div(Vectors * width, panel_width);
    take(std::integral_constant<int, tall - 1>(), std::true_type(), (tall - all % tall) % tall);
    if (block.ahead.runs == 0 && lines <= lines_in_l1)
      take(std::integral_constant<int, tall>(), std::false_type(), all);
    take(std::integral_constant<int, tall>(), std::true_type(), all);
    take(std::integral_constant<int, 3>(), std::true_type(), all);
    take(std::integral_constant<int, 1>(), std::true_type(), all);
  }
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
