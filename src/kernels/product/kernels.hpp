#pragma once

#include <cstddef>

#include "core/arithmetic.hpp"
#include "kernels/dispatch.hpp"
#include "oarlock/activation.hpp"
#include "oarlock/dtype.hpp"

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
  // Only a vendor computes complex products.
  double alpha_imag = 0;
  double beta_imag = 0;
};

/// The scales and zero points of quantized panels, from a block's first column and step. Each group of a
/// panel has 16 of each.
struct Groups {
  const float* scales = nullptr;
  const std::int8_t* zero_points = nullptr;
  Index per_panel = 0;
  Index size = 0;
  Index left_in_first = 0;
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
  void* c;
  Index c_row_stride;
  Epilogue epilogue;
  const Groups* groups = nullptr;
  /// What the next block will read.
  Region ahead = {};
  /// Whether a's rows come from beyond the cache, and are worth prefetching.
  bool streams_a = false;
  /// Asks for the columns to be walked from the last.
  bool reversed = false;
};

/// Repeats a block over evenly spaced operands.
struct Repeats {
  Index count;
  Index a_stride;
  Index b_stride;
  Index c_stride;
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

/// Rows this far apart all fall in one set of the L1 cache.
inline constexpr Index l1_period = 4096;

/// Whether tiles of 8 rows do better than tiles of 6: they must be fewer, and not evict their own rows.
constexpr bool suits_tall_tiles(Index rows, Index a_row_stride) {
  return (rows + 7) / 8 < (rows + 5) / 6 && a_row_stride % l1_period != 0;
}

using BlockKernel = void (*)(const Block&);

/// The kernels for sums of one type.
struct ProductKernels {
  int lanes;
  /// The largest tile that fits the registers. Work is best split at its multiples.
  int tile_rows;
  int tile_columns;
  /// The width of the tile that serves when `suits_tall_tiles`.
  int tall_tile_columns;
  /// Broadcasts a's elements against b's lines.
  BlockKernel multiply;
  /// One row against a row-major b of any size, which it reads in order. Has no bias or activation.
  BlockKernel multiply_one_row;
  /// For a right operand whose lines run along the depth, one column after another: each output is a dot
  /// product. a's rows are contiguous. Has no bias or activation.
  BlockKernel multiply_by_dots;
  /// Keeps all of b in registers, for at most `tiny_depth` steps and `lanes` columns. Has no bias or
  /// activation, and the same bits as `multiply`.
  void (*multiply_tiny)(const Block&, const Repeats&);
  int tiny_depth;
  void (*copy_to_panels)(const PanelCopy&);
};

OARLOCK_DECLARE_KERNELS(ProductKernels, f32_products)
OARLOCK_DECLARE_KERNELS(ProductKernels, f64_products)

inline const ProductKernels& product_kernels(Isa isa, DType sums) {
  return sums == DType::f64 ? f64_products(isa) : f32_products(isa);
}

}  // namespace oarlock::kernels
