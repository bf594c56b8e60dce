#pragma once

#include <array>

#include "kernels/product/kernels.hpp"

// The schemes that multiply integers. docs/numerics.md gives the order of their operations.

namespace oarlock::kernels {

/// The int8 activations that share a scale, unless the weight's scales have factors.
inline constexpr int activation_group = 32;
/// With more, a weight in groups is unpacked once for them all.
inline constexpr int most_rows_on_packed_groups = 8;

/// int8 arithmetic on one storage. A run of inputs lies in one group of the activations and one of the
/// weight.
struct GroupSchemes {
  /// Takes the weight's bits apart in registers. It needs the storage's longest run, and a depth of whole
  /// groups of activations. The portable kernels lack it, as do unusual weights.
  Scheme on_packed;
  /// For runs of 8, 16 and 32.
  std::array<Scheme, 3> on_unpacked;
};

struct IntegerSchemes {
  /// By `Storage`. The second are for scales that have factors.
  std::array<GroupSchemes, formats.size()> in_groups, in_two_levels;
  Scheme int16;
  /// A row has one scale, as each output has.
  Scheme one_scale;
  /// Bytes by bytes, modulo 2³². b is a weight, or a matrix that is copied into such panels.
  struct OnBytes {
    Scheme on_weight, on_matrix;
  } signed_rows, unsigned_rows;

  const Scheme& for_groups(const Panels& weight, Index rows) const {
    const PackedLayout& layout = weight.layout;
    const GroupSchemes& schemes =
        (has_factors(layout.scale_type) ? in_two_levels
                                        : in_groups)[static_cast<std::size_t>(layout.storage)];
    const bool stays_packed = rows <= most_rows_on_packed_groups && schemes.on_packed.multiply != nullptr &&
                              weight.run() == weight.format().longest_run &&
                              layout.inputs % activation_group == 0;
    return stays_packed ? schemes.on_packed : schemes.on_unpacked[weight.run() / 16];
  }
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
