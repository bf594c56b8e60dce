#pragma once

#include <array>

#include "kernels/product/kernels.hpp"

// The schemes that multiply integers. One tile serves them all: it sums a run of inputs exactly, and a scheme
// says what becomes of that sum. docs/numerics.md gives the order of operations.

namespace oarlock::kernels {

/// The int8 activations that share a scale.
inline constexpr int activation_group = 32;

struct IntegerSchemes {
  /// By `Storage`: activations are quantized, and a run lies in one group of theirs and one of the weight's.
  std::array<Scheme, formats.size()> in_groups;
  /// A run is the whole row, which has one scale, as each output has.
  Scheme one_scale;
  /// Bytes by bytes, modulo 2³². b is a weight, or a matrix that is copied into such panels.
  struct OnBytes {
    Scheme on_weight, on_matrix;
  } signed_rows, unsigned_rows;
};

OARLOCK_DECLARE_KERNELS(IntegerSchemes, by_plain_instructions)
OARLOCK_DECLARE_KERNELS(IntegerSchemes, by_fused_instructions)

inline const IntegerSchemes& integer_schemes(Isa isa, bool has_byte_dot_product) {
  const IntegerSchemes& fused = by_fused_instructions(isa);  // Empty in the portable kernels.
  return has_byte_dot_product && fused.one_scale.multiply != nullptr ? fused : by_plain_instructions(isa);
}

/// Contiguous rows of bytes by one contiguous column. The bytes are signed unless the name says otherwise.
struct ByteDots {
  Scheme both_signed, unsigned_rows, unsigned_column;
};

OARLOCK_DECLARE_KERNELS(ByteDots, byte_dots)

}  // namespace oarlock::kernels
