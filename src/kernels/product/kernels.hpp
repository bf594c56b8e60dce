#pragma once

#include <cstddef>

#include "formats/panels.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/product/geometry.hpp"
#include "oarlock/activation.hpp"

// The kernels of matrix products. All strides here are in bytes.
//
// The right operand is read in lines of 64 bytes, each holding 16 neighbouring columns (8 in f64). The lines
// of those columns over the whole depth make a panel. A row-major matrix is already of this form, with panels
// 64 bytes apart; a packed one has each panel contiguous.

namespace oarlock::kernels {

/// Memory to prefetch: runs of bytes, evenly spaced.
struct Region {
  const void* start = nullptr;
  Index run_bytes = 0;
  Index run_stride = 0;
  Index runs = 0;
};

/// c = activation(alpha·sum + beta·c + bias)
struct Epilogue {
  double alpha = 1;
  double beta = 0;
  const void* bias = nullptr;  // Contiguous, one for each column.
  Activation activation = Activation::none;
  double alpha_imag = 0;
  double beta_imag = 0;
};

/// A product that is small enough for the caches. Each output is one chain of multiply-adds over the depth.
struct Block {
  Index rows;
  Index columns;
  Index depth;
  const void* a;
  Index a_row_stride;
  Index a_step_stride;
  const void* b;
  Index b_line_stride;
  Index b_panel_stride;
  /// For the schemes that take b as it lies, whichever way that is.
  Index b_column_stride = 0;
  DType b_dtype = DType::f32;
  void* c;
  Index c_row_stride;
  Epilogue epilogue;
  const Groups* groups = nullptr;
  /// For a scheme that has `room_for_a_row`.
  std::byte* room = nullptr;
  /// What the next block will read.
  Region ahead = {};
  /// Whether a's rows, or a batch's members, come from beyond the cache, and are worth prefetching.
  bool streams_a = false;
  /// See `Machine::prefers_near_prefetch` and `prefers_one_stream`.
  bool prefetches_near = false;
  bool reads_one_stream = false;
  /// Asks for the columns to be walked from the last.
  bool reversed = false;
  /// These are for `BatchKernel`s.
  Index c_column_stride = 0;
  Index depth_block = 0;

  /// Makes b the weights from [output, input], which begin a panel and a line.
  void point_at(const Panels& panels, Index output, Index input, Groups& kept) {
    point_at(panels.line(output, input), panels.stride, panels.line_bytes);
    if (panels.groups != 0) groups = &(kept = panels.groups_from(output, input));
  }
  /// Makes b panels whose lines lie end to end.
  void point_at(const void* panels, Index panel_stride, Index line_bytes = cache_line) {
    b = panels;
    b_line_stride = b_column_stride = line_bytes;
    b_panel_stride = panel_stride;
  }
};

/// Evenly spaced operands for a block, in place of its own.
struct Repeats {
  const void* a;
  const void* b;
  void* c;
  Index count = 1;
  Index a_stride = 0;
  Index b_stride = 0;
  Index c_stride = 0;
};

/// Copies a matrix with any strides into panels, converting its elements.
struct PanelCopy {
  Index rows;
  Index columns;
  const void* from;
  DType from_dtype;
  Index from_row_stride;
  Index from_column_stride;
  void* to;
  Index to_line_stride;
  Index to_panel_stride;
};

using BlockKernel = void (*)(const Block&);
using BatchKernel = void (*)(const Block&, const Repeats&);

/// Contiguous rows of a, of one depth block, and where each goes.
struct RowsToStage {
  const void* from;
  Index from_stride;
  Index rows;
  Index inputs;
  Storage storage;  // Of b, if it is a weight.
  void* to;
  Index to_stride;
  Index to_chunk_stride;
};

/// Rounds, quantizes or lays out rows of a. They are f32, unless they were given as bytes.
struct Stager {
  void (*stage)(const RowsToStage&) = nullptr;
  /// What it writes for each row, or for each chunk of one.
  Index (*bytes)(Index inputs) = nullptr;
  /// If not 0, rows are cut into chunks of this many inputs, and a chunk of all the rows lies together. A
  /// block's `a_step_stride` then leads to the next.
  Index chunk = 0;
  /// Whether rows that are whole 32-bit words are already as it would make them.
  bool only_pads = false;
};

/// One way to multiply, for one format and arithmetic on one instruction set. A plan picks it, and running
/// only calls it.
struct Scheme {
  const char* name = nullptr;
  /// Without one, the kernel reads rows of the sums' type.
  Stager stager = {};
  /// Makes a block's b ready in `room`, and points the block there. Null if the kernel reads it where it
  /// lies.
  void (*unpack)(Block& block, std::byte* room) = nullptr;
  /// The room for each element of b.
  int unpacked_bytes = 0;
  /// The room for the sums of each row, if the kernel walks a whole band of rows down one strip of columns
  /// after another.
  int room_for_a_row = 0;
  /// A block of a product that is cut up; and all of a product, or of a batch, with no staging.
  BlockKernel multiply = nullptr;
  BatchKernel repeat = nullptr;
  /// Of b as the kernel reads it.
  int steps_per_line = 1;
  /// What a cut through the columns should be a multiple of, usually and when `suits_tall_tiles`.
  int tile_columns = panel_width;
  int tall_tile_columns = panel_width;
  /// What an element of either operand takes in the cache, roughly.
  int element_bytes = 4;
  /// Whether each output is a dot product, summed across the lanes of a vector.
  bool is_dots = false;

  /// The room for a block in whole panels and lines, whichever way it lies.
  Index room_for(Index depth, Index columns) const {
    constexpr Index unit = std::max(panel_width, most_steps_per_line);
    return round_up(depth + 1, unit) * round_up(columns, unit) * unpacked_bytes;
  }
};

/// One line more than they need, so that panels filled side by side do not compete for one set of the cache.
constexpr Index copied_panel_stride(Index depth) { return (depth | 1) * cache_line; }

/// The steps that `one_row` sums at a time: as many streams as a CPU follows at full speed.
inline constexpr int one_row_depth = 8;
/// With no more rows, `tiny` takes a b of any width.
inline constexpr int most_rows_for_many_strips = 8;

/// The schemes for sums of one type. Only tiles and `fold` have a bias and an activation.
struct ProductKernels {
  /// Broadcast a's elements against b's lines: where they lie, copied into panels, or transposed from a
  /// weight's.
  Scheme tiles, tiles_on_copy, backward_tiles;
  /// The same, in place, for operands that the cache holds.
  Scheme small_tiles;
  /// For a b that is contiguous along the depth. a's rows are contiguous. f32 sums also take a b of halves.
  Scheme dots, dots_on_bf16, dots_on_f16;
  /// One row against: a row-major b of any size, which it reads in order; a b that is at most a vector wide,
  /// with the bits of tiles; and a column-major b, likewise.
  Scheme one_row, thin_row, transposed_row;
  /// Complex numbers with parts of this type, and any strides.
  Scheme complex;
  /// Keeps all of b in registers, with the bits of tiles. Each shape has a kernel of its own.
  Scheme tiny;
  BatchKernel (*tiny_kernel)(Index columns, Index depth, bool transposes_b);
  /// Takes a's rows as finished sums, and writes c through the epilogue.
  BlockKernel fold;
  void (*copy_to_panels)(const PanelCopy&);
};

OARLOCK_DECLARE_KERNELS(ProductKernels, f32_products)
OARLOCK_DECLARE_KERNELS(ProductKernels, f64_products)

inline const ProductKernels& product_kernels(Isa isa, DType sums) {
  return sums == DType::f64 || sums == DType::c128 ? f64_products(isa) : f32_products(isa);
}

}  // namespace oarlock::kernels
