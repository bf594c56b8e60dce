#pragma once

// The one tile and the one epilogue. A `Format` says how the right operand is stored and multiplied:
//
//   Sum, Word          the types of a sum, and of what is broadcast from a
//   steps_per_line     how many steps of depth one line holds
//   max_rows, vectors_for(rows), has_every_width    the tiles to build
//   Reader<Vectors>    made at a block's column; `next_run` gives a number of steps, and `get` their vectors
//   multiply_add       adds one step's products to a vector of sums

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
/// cache.
constexpr int lines_ahead(int rows) { return rows <= 4 ? 24 : 8; }

/// Calls `body` with each of 0 to Count - 1 as a constant.
template <int Count, class Body>
HWY_INLINE void for_each_constant(const Body& body) {
  if constexpr (Count > 0) {
    for_each_constant<Count - 1>(body);
    body(std::integral_constant<int, Count - 1>());
  }
}

/// Stands in for `FirstLanes` where a vector is whole.
template <class T>
struct AllLanes {
  HWY_INLINE explicit AllLanes(Index /*count*/ = 0) {}
  HWY_INLINE Vec<T> load(const T* from) const { return hn::LoadU(Tag<T>(), from); }
  HWY_INLINE void store(Vec<T> value, T* to) const { hn::StoreU(value, Tag<T>(), to); }
};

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
  constexpr int width = lanes<Sum>;
  constexpr int panel = panel_columns<Sum>;
  constexpr int panels = (Vectors * width + panel - 1) / panel;
  constexpr int line_steps = Format::steps_per_line;
  constexpr bool streams = Layout == TileLayout::streaming;
  constexpr bool is_row_major = Layout == TileLayout::row_major;
  // With next to no arithmetic on each line, the loads themselves run far enough ahead.
  constexpr bool prefetches_b = streams && (Rows > 2 || line_steps > 1);

  const LastLanes<Sum, Ragged> last(block.columns - column - (Vectors - 1) * width);
  auto* c = static_cast<Sum*>(advance(block.c, row * block.c_row_stride)) + column;
  Cursors<Rows> a(advance(block.a, row * block.a_row_stride), block.a_row_stride);
  const auto first = static_cast<std::size_t>(column);
  Cursors<is_row_major ? 1 : panels> b(
      advance(block.b, first / panel * block.b_panel_stride + first % panel * sizeof(Sum)),
      block.b_panel_stride);
  typename Format::template Reader<Vectors> reader(block, column);
  const Index a_line =
      streams || is_row_major || line_steps > 1 ? line_steps * Index{sizeof(Word)} : block.a_step_stride;
  const Index b_line = streams ? cache_line : block.b_line_stride;
  Lookahead lookahead = shared_lookahead;

  Vec<Sum> sums[Rows][Vectors];
  OARLOCK_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = hn::Zero(Tag<Sum>());
  if constexpr (streams) {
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
                            : b.template at<Word>(p) + step / line_steps * panel;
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
        const Vec<Word> left = splat(a.template at<Word>(r)[step]);
        OARLOCK_UNROLL
        for (int v = 0; v < Vectors; ++v)
          sums[r][v] = Format::multiply_add(left, Rows > 1 ? right[v] : read(v), sums[r][v]);
        // One prefetch after each row: a burst of them would fill the queue of misses.
        if (step % line_steps != 0) continue;
        OARLOCK_UNROLL
        for (int p = r; p < (prefetches_b ? panels : 0); p += Rows)
          prefetch_to_l1(line(p) + lines_ahead(Rows) * panel);
        if (Rows > 2 && r == Rows - 1) lookahead.prefetch<step / line_steps>();
      }
    });
    a.move(Lines * a_line);
    if (!is_row_major) b.move(Lines * b_line);
    if (Rows > 2) lookahead.move(Lines);
  };

  constexpr int unroll = (streams || is_row_major) && line_steps == 1 ? 4 : 1;
  Index depth_left = block.depth;
  do {
    Index steps = reader.next_run(depth_left);
    depth_left -= steps;
    if constexpr (unroll > 1) {
      for (; steps >= unroll; steps -= unroll) multiply_lines(std::integral_constant<int, unroll>());
    }
    for (; steps != 0; steps -= line_steps) multiply_lines(std::integral_constant<int, 1>());
  } while (depth_left != 0);

  shared_lookahead.continue_from(lookahead);
  store_tile(sums, block, c, column, last);
}

/// f32 or f64 as it is.
template <class T>
struct PlainFormat {
  using Sum = T;
  using Word = T;
  static constexpr int steps_per_line = 1;
  static constexpr bool has_every_width = true;

  // 6 × 4 sums, 4 vectors of b and a broadcast take 29 of 32 registers, and 8 × 3 take 28 with a quarter less
  // traffic from the L2 cache; 6 × 2 take 15 of 16. Few rows need
  // more vectors to hide the latency of an FMA. A tile narrower than a panel is a power of two, so it stays
  // inside one.
  static constexpr int usual_rows = lanes<T> == 1 ? 2 : 6;
  static constexpr int max_rows = lanes<T> == 1 ? 2 : 8;
  static constexpr int vectors_for(int rows) {
    if (lanes<T> == 1) return 4;
    if (vector_registers == 16) return rows == 1 ? 8 : rows == 2 ? 4 : rows <= 6 ? 2 : 1;
    return rows <= 6 ? 4 : lanes<T> == panel_columns<T> ? 3 : 2;
  }

  template <int Vectors>
  struct Reader {
    HWY_INLINE Reader(const Block& /*block*/, Index /*column*/) {}
    HWY_INLINE Index next_run(Index steps_left) const { return steps_left; }
    template <int Step, class Last>
    HWY_INLINE Vec<T> get(const T* line, int vector, const Last& last) const {
      return vector == Vectors - 1 ? last.load(line) : load(line);
    }
  };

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

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
