#pragma once

#include <array>
#include <cstdint>

#include "kernels/attention/blocks.hpp"
#include "kernels/dispatch.hpp"

// Keys and values to integers. docs/numerics.md gives the rules.

namespace oarlock::kernels {

/// In int16 a block's weighted values fit i32: rounding adds at most 64 to the sum of the weights.
inline constexpr float largest_value = 8191;
inline constexpr float largest_weight_sum = 262000;
/// Likewise a score, while rounding adds at most 32 to the norm of a query or a key.
inline constexpr float largest_key_norm = 46300;
inline constexpr Index largest_int16_head = 4096;

struct RoundingKernels {
  /// To int16, with a scale for each key or value, which is NaN if an element is not finite.
  using Round = void (*)(const Operand&, Index steps, Index columns, const Staging& to, const Ahead&);
  /// By `Operand::Encoding`.
  std::array<Round, Operand::int8 + 1> keys;
  std::array<Round, Operand::int8 + 1> values;
  /// To int8 in groups. A row is padded with zeros to whole groups. False if that cannot hold an element.
  bool (*round_to_groups)(const float* row, Index groups, std::int8_t* bytes, float* scales);
};

OARLOCK_DECLARE_KERNELS(RoundingKernels, rounding_kernels)

}  // namespace oarlock::kernels
