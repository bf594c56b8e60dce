#pragma once

#include <cstddef>

#include "core/arithmetic.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/product/geometry.hpp"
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
  double alpha_imag = 0;
  double beta_imag = 0;
};

struct Groups;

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
  /// See `Machine::prefers_near_prefetch`.
  bool prefetches_near = false;
  /// Asks for the columns to be walked from the last.
  bool reversed = false;
  /// Set by the tiling: a tile's panels lie this many apart.
  Index panel_spacing = 1;
  /// These are for `BatchKernel`s, which take some operands as they lie.
  Index b_column_stride = 0;
  Index c_column_stride = 0;
  Index depth_block = 0;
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

/// The steps that `repeat_one_row` sums at a time: as many streams as a CPU follows at full speed.
inline constexpr int one_row_depth = 8;
/// With no more rows, `tiny_kernel` takes a b of any width.
inline constexpr int most_rows_for_many_strips = 8;

/// The kernels for sums of one type. Only tiles and `fold` have a bias and an activation.
struct ProductKernels {
  /// Broadcasts a's elements against b's lines.
  BlockKernel multiply;
  /// For a right operand whose lines run along the depth, one column after another: each output is a dot
  /// product. a's rows are contiguous. f32 sums also take a b of halves.
  BlockKernel multiply_by_dots;
  BlockKernel dots_on_bf16;
  BlockKernel dots_on_f16;
  /// Takes a's rows as finished sums, and writes c through the epilogue.
  BlockKernel fold;
  void (*copy_to_panels)(const PanelCopy&);

  BatchKernel repeat_tiles;
  /// The same for a small b whose columns are contiguous.
  BatchKernel repeat_transposed_tiles;
  BatchKernel repeat_dots;
  /// One row against a row-major b of any size, which it reads in order.
  BatchKernel repeat_one_row;
  /// One row against a b that is at most a vector wide, with the bits of tiles in blocks of `depth_block`.
  BatchKernel repeat_thin_row;
  BatchKernel repeat_transposed_row;
  /// Complex numbers with parts of this type, and any strides.
  BatchKernel repeat_complex;
  /// Picks a kernel that keeps all of b in registers. It has the bits of tiles.
  BatchKernel (*tiny_kernel)(const Block&);
};

OARLOCK_DECLARE_KERNELS(ProductKernels, f32_products)
OARLOCK_DECLARE_KERNELS(ProductKernels, f64_products)

inline const ProductKernels& product_kernels(Isa isa, DType sums) {
  return sums == DType::f64 || sums == DType::c128 ? f64_products(isa) : f32_products(isa);
}

}  // namespace oarlock::kernels
