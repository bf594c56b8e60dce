#pragma once

// The one tile, and its epilogue. A `Format` says how the right operand is stored and multiplied:
//
//   Sum, Word, Output                  the types of a sum, of what is read from a, and of c
//   steps_per_line, line_bytes         what a line of b holds
//   inputs_per_step                    what one step of it meets in a word of a
//   max_rows, vectors_for(rows), ...   the tiles to build
//   Reader<Vectors>                    from a column, `next_run` counts steps and `get` gives their vectors
//   left, multiply_add                 broadcast one step of a row, and add its products to a vector of sums
//   Totals<Rows, Vectors>              what becomes of the sums before and after each run, and at the end

#include <algorithm>
#include <utility>

#include "kernels/product/kernels.hpp"
#include "kernels/product/lookahead.hpp"
#include "kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

template <class T>
inline constexpr int panel_columns = static_cast<int>(cache_line / sizeof(T));

/// How far ahead of its loads a tile prefetches b. A low tile waits for memory, and a tall one for the L2
/// cache. The CPUs that stop at AVX2 lose by having many more lines on the way.
constexpr Index lines_ahead(int rows, int panels, bool prefetches_near) {
  if (rows > 4) return 8;
  if (this_isa == Isa::avx2) return std::min(24, 40 / panels);
  return this_isa == Isa::avx512 && prefetches_near ? 4 : 24;
}

/// The last one may be padded.
template <class Format>
HWY_INLINE Index lines_in(const Block& block) {
  constexpr std::size_t inputs = Format::steps_per_line * Format::inputs_per_step;
  return static_cast<Index>((static_cast<std::size_t>(block.depth) + inputs - 1) / inputs);
}

template <class T, bool Ragged>
using LastLanes = std::conditional_t<Ragged, FirstLanes<Tag<T>>, AllLanes<T>>;

/// Applies an activation in place. Tiles share it, as it is long and finds their output still in the L1
/// cache.
void activate_rows(Activation activation, float* rows, Index row_stride, Index count, Index columns);
void activate_rows(Activation activation, double* rows, Index row_stride, Index count, Index columns);

template <class T, int Rows, int Vectors, class Last>
HWY_INLINE void store_tile(Vec<T> (&sums)[Rows][Vectors], const Block& block, T* c, Index column,
                           const Last& last) {
  const Epilogue& epilogue = block.epilogue;
  const Index row_stride = block.c_row_stride;
  const auto read = [&](const T* row, int v) OARLOCK_INLINE_LAMBDA {
    return v == Vectors - 1 ? last.load(row + v * lanes<T>) : load(row + v * lanes<T>);
  };
  if constexpr (std::integral<T>) {
    // alpha is 1, and beta 0 or 1.
    Cursors<1> row(c, 0);
    OARLOCK_UNROLL
    for (int r = 0; r < Rows; ++r, row.move(row_stride)) {
      if (epilogue.beta == 0) break;
      OARLOCK_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = sums[r][v] + read(row.at<T>(0), v);
    }
  } else if (epilogue.beta != 0) {
    const Vec<T> alpha = splat(static_cast<T>(epilogue.alpha));
    const Vec<T> beta = splat(static_cast<T>(epilogue.beta));
    Cursors<1> row(c, 0);
    OARLOCK_UNROLL
    for (int r = 0; r < Rows; ++r, row.move(row_stride)) {
      OARLOCK_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = fma(sums[r][v], alpha, beta * read(row.at<T>(0), v));
    }
  } else if (epilogue.alpha != 1) {
    const Vec<T> alpha = splat(static_cast<T>(epilogue.alpha));
    OARLOCK_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i)
      sums[i / Vectors][i % Vectors] = sums[i / Vectors][i % Vectors] * alpha;
  }
  if (epilogue.bias != nullptr) {
    OARLOCK_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vec<T> bias = read(static_cast<const T*>(epilogue.bias) + column, v);
      OARLOCK_UNROLL
      for (int r = 0; r < Rows; ++r) sums[r][v] = sums[r][v] + bias;
    }
  }
  OARLOCK_UNROLL
  for (int r = 0; r < Rows; ++r, c = static_cast<T*>(advance(c, row_stride))) {
    asm("" : "+r"(c));  // Or g++ works out every row's address beforehand, and spills them.
    OARLOCK_UNROLL
    for (int v = 0; v + 1 < Vectors; ++v) store(sums[r][v], c + v * lanes<T>);
    last.store(sums[r][Vectors - 1], c + (Vectors - 1) * lanes<T>);
  }
}

enum class TileLayout {
  strided,
  // In these two the rows of a are contiguous, and the loop is unrolled.
  streaming,  // So are the panels of b, which it prefetches.
  row_major,  // So are the rows of b.
};

/// Computes Rows × Vectors of a block, with every sum in a register. If `Ragged`, the last vector may be
/// partial.
template <class Format, int Rows, int Vectors, TileLayout Layout, bool Ragged>
void multiply_tile(const Block& block, Index row, Index column, Lookahead& shared_lookahead) {
  using Sum = typename Format::Sum;
  using Word = typename Format::Word;
  using Output = typename Format::Output;
  constexpr int width = lanes<Sum>;
  constexpr int panel = panel_columns<Sum>;
  constexpr int panels = (Vectors * width + panel - 1) / panel;
  constexpr int line_steps = Format::steps_per_line;
  constexpr int line_size = Format::line_bytes / cache_line;
  constexpr bool streams = Layout == TileLayout::streaming;
  constexpr bool is_row_major = Layout == TileLayout::row_major;
  // With next to no arithmetic on each line, the loads themselves run far enough ahead.
  constexpr bool prefetches_b = streams && (Rows > 2 || line_steps > 1 || !std::same_as<Sum, Output>);

  const LastLanes<Output, Ragged> last(block.columns - column - (Vectors - 1) * width);
  auto* c = static_cast<Output*>(advance(block.c, row * block.c_row_stride)) + column;
  Cursors<Rows> a(advance(block.a, row * block.a_row_stride), block.a_row_stride);
  const auto first = static_cast<std::size_t>(column);
  Cursors<is_row_major ? 1 : panels> b(
      advance(block.b, first / panel * block.b_panel_stride + first % panel * sizeof(Sum)),
      block.b_panel_stride);
  typename Format::template Reader<Vectors> reader(block, column);
  const Index a_line = streams || is_row_major || !Format::has_every_width ? line_steps * Index{sizeof(Word)}
                                                                           : block.a_step_stride;
  const Index b_line = streams ? Format::line_bytes : block.b_line_stride;
  typename Format::template Totals<Rows, Vectors> totals(a);
  const Index b_ahead = lines_ahead(Rows, panels, block.prefetches_near) * cache_line;
  Lookahead lookahead = shared_lookahead;

  Vec<Sum> sums[Rows][Vectors];
  OARLOCK_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = hn::Zero(Tag<Sum>());
  if constexpr (streams || is_row_major) {
    Cursors<1> output(c, 0);
    for (int r = 0; r < Rows; ++r, output.move(block.c_row_stride)) {
      OARLOCK_UNROLL
      for (int p = 0; p < panels; ++p) prefetch_to_l1(output.at<Sum>(0) + p * panel);
    }
  }

  const auto multiply_lines = [&]<int Lines>(std::integral_constant<int, Lines>) OARLOCK_INLINE_LAMBDA {
    for_each_constant<Lines * line_steps>([&](auto step) OARLOCK_INLINE_LAMBDA {
      const auto line = [&](int p) OARLOCK_INLINE_LAMBDA {
        return is_row_major ? b.template at<Word>(0) + p * panel
                            : b.template at<Word>(p) + step / line_steps * line_size * panel;
      };
      const auto read = [&](int v) OARLOCK_INLINE_LAMBDA {
        return reader.template get<step % line_steps>(line(v * width / panel) + v * width % panel, v, last);
      };
      // One row uses each vector once, and has no registers to hold them all.
      Vec<Word> right[Vectors];
      OARLOCK_UNROLL
      for (int v = 0; v < (Rows > 1 ? Vectors : 0); ++v) right[v] = read(v);
      static_assert(Rows > 1 || !is_row_major);
      if (is_row_major) b.move(b_line);
      OARLOCK_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const auto left = Format::left(a.template at<Word>(r) + step);
        OARLOCK_UNROLL
        for (int v = 0; v < Vectors; ++v)
          sums[r][v] = Format::multiply_add(left, Rows > 1 ? right[v] : read(v), sums[r][v]);
        // One prefetch after each row: a burst of them would fill the queue of misses.
        if (step % line_steps >= line_size) continue;
        OARLOCK_UNROLL
        for (int p = r; p < (prefetches_b ? panels : 0); p += Rows)
          prefetch_to_l1(advance(line(p), b_ahead + step % line_steps * cache_line));
        if (Rows > 2 && r == Rows - 1)
          lookahead.prefetch<step / line_steps * line_size + step % line_steps>();
      }
    });
    a.move(Lines * a_line);
    if (!is_row_major) b.move(Lines * b_line);
    if (Rows > 2) lookahead.move(Lines * line_size);
  };

  constexpr int unroll = (streams || is_row_major) && line_steps == 1 ? 4 : 1;
  Index depth_left = lines_in<Format>(block) * line_steps;
  do {
    const Index run = reader.next_run(depth_left);
    Index steps = run;
    depth_left -= run;
    totals.begin_run(sums, a);
    if constexpr (unroll > 1) {
      for (; steps >= unroll; steps -= unroll) multiply_lines(std::integral_constant<int, unroll>());
    }
    for (; steps != 0; steps -= line_steps) multiply_lines(std::integral_constant<int, 1>());
    totals.end_run(sums, a, reader, run);
  } while (depth_left != 0);

  shared_lookahead.continue_from(lookahead);
  totals.store(sums, block, c, column, last);
}

/// f32 or f64 as it is.
template <class T>
struct PlainFormat {
  using Sum = T;
  using Word = T;
  using Output = T;
  static constexpr int steps_per_line = 1;
  static constexpr int line_bytes = cache_line;
  static constexpr int inputs_per_step = 1;
  static constexpr bool has_every_width = true;
  static constexpr int usual_rows = usual_tile_rows(this_isa);
  static constexpr int max_rows = tallest_tile_rows(this_isa);
  static constexpr int vectors_for(int rows) { return tile_vectors(this_isa, rows); }

  /// The sums run on over the whole depth.
  template <int Rows, int Vectors>
  struct Totals {
    HWY_INLINE explicit Totals(Cursors<Rows>& /*a*/) {}
    HWY_INLINE void begin_run(auto&... /*sums and a*/) const {}
    HWY_INLINE void end_run(auto&... /*sums, a, reader and steps*/) const {}
    HWY_INLINE void store(auto& sums, const Block& block, T* c, Index column, const auto& last) const {
      store_tile(sums, block, c, column, last);
    }
  };

  template <int Vectors>
  struct Reader {
    HWY_INLINE Reader(const Block& /*block*/, Index /*column*/) {}
    HWY_INLINE Index next_run(Index steps_left) const { return steps_left; }
    template <int Step, class Last>
    HWY_INLINE Vec<T> get(const T* line, int vector, const Last& last) const {
      return vector == Vectors - 1 ? last.load(line) : load(line);
    }
  };

  static HWY_INLINE Vec<T> left(const T* step) { return splat(*step); }
  static HWY_INLINE Vec<T> multiply_add(Vec<T> a, Vec<T> b, Vec<T> sum) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    // Left to itself g++ moves sums between registers, spills some, and gathers the prefetches in one burst.
    if constexpr (std::same_as<T, float>) {
      asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    } else {
      asm volatile("vfmadd231pd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    }
    return sum;
#else
    return fma(a, b, sum);
#endif
  }
};

/// The same tiles for packed operands. Their panels are padded, so one ragged tile serves every edge.
template <class T>
struct PaddedFormat : PlainFormat<T> {
  static constexpr bool has_every_width = false;
  static constexpr int max_rows = PlainFormat<T>::usual_rows;
  static constexpr int vectors_for(int rows) { return std::min(PlainFormat<T>::vectors_for(rows), 4); }
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
