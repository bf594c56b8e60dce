#pragma once

#include <array>

#include "kernels/attention/blocks.hpp"

// Attention's two products: queries by a block's keys, and weights by its values.

namespace oarlock::kernels {

struct BlockProduct {
  Index rows;
  /// The keys of each row, which never fall from one to the next. Others may or may not be multiplied.
  const Range* seen;
  /// Of a key, or of a value in whole lines.
  Index size;
  /// Rows of f32, or of pairs of int16, and the bytes between them.
  const void* left;
  Index left_stride;
  Operand right;
  /// One for each row. Scores always take them, and weighted values in int16.
  const float* row_scales;
  /// Weighted values are folded in: out = sum·new + out·old, with factors for each row.
  const float* old_factors = nullptr;
  const float* new_factors = nullptr;
  float* out;
  /// In floats.
  Index out_stride;
  Ahead ahead;
};

/// The kernels for keys, or for values, in one encoding.
struct OperandKernels {
  void (*multiply)(const BlockProduct&) = nullptr;
  /// Decodes the first steps and columns to f32.
  void (*widen)(const Operand&, Index steps, Index columns, const Staging& to, const Ahead&) = nullptr;
};

struct AttentionProducts {
  struct ByEncoding {
    std::array<OperandKernels, Operand::int16 + 1> plain;
    OperandKernels fused_int16;

    const OperandKernels& of(const Operand& operand, bool has_dot_product = false) const {
      return operand.encoding == Operand::int16 && has_dot_product ? fused_int16 : plain[operand.encoding];
    }
  };

  ByEncoding keys;
  ByEncoding values;
};

OARLOCK_DECLARE_KERNELS(AttentionProducts, attention_products)

}  // namespace oarlock::kernels
