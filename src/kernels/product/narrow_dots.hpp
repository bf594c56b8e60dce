#pragma once

#include <cstdint>

#include "kernels/product/kernels.hpp"

// Kernels that multiply narrow values without widening them to f32. They read int8 and bf16 panels as they
// are packed, and a block's depth counts the 32-bit words in a row of a.

namespace oarlock::kernels {

/// One way to sum products of bytes exactly, modulo 2³².
struct IntegerMethod {
  BlockKernel multiply;
  /// The words of a that meet one line of b.
  int words_per_line;
  /// Bytes of a kind that the method does not read are shifted by 128, which the caller must undo.
  bool reads_signed;
  bool reads_unsigned;
  /// Lays out a row of a for `multiply`. `count` is a multiple of 64.
  void (*arrange)(const std::uint8_t* row, Index count, bool is_signed, void* out);
};

/// Finished sums, in whole lines. `of_zero` is the row of sums that a row of zeros gave.
struct IntegerSums {
  const std::int32_t* rows;
  Index row_stride;
  const std::int32_t* of_zero;
  /// For f32 results alone.
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;
};

struct NarrowDotKernels {
  /// Widens to 16 bits, so that no pair of products saturates.
  IntegerMethod by_pairs;
  /// Needs `has_byte_dot_product`.
  IntegerMethod by_quads;
  /// Contiguous rows of bytes by one contiguous column. The bytes are signed unless the name says otherwise.
  BatchKernel signed_by_column;
  BatchKernel unsigned_by_column;
  BatchKernel by_unsigned_column;
  /// Rounds a row to whole numbers within ±127, and returns their scale, which is NaN unless the row is
  /// finite. `out` takes a multiple of 16.
  float (*quantize)(const float* row, Index count, std::uint8_t* out);
  /// Makes `lines` lines of one panel from four rows of 16 bytes each.
  void (*interleave)(const std::uint8_t* rows, Index row_stride, Index lines, void* panel);
  /// Write a block's c through its epilogue.
  void (*finish_i32)(const IntegerSums& sums, const Block& block);
  void (*finish_f32)(const IntegerSums& sums, const Block& block);

  /// These two need `has_bf16_dot_product`.
  BlockKernel multiply_bf16;
  /// Narrows a row, in place if wanted, and pads it with zeros to a multiple of 16.
  void (*narrow_to_bf16)(const float* row, Index count, void* out);
};

OARLOCK_DECLARE_KERNELS(NarrowDotKernels, narrow_dot_kernels)

}  // namespace oarlock::kernels
