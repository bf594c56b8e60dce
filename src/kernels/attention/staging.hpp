#pragma once

#include <array>
#include <cstdint>

#include "kernels/attention/blocks.hpp"
#include "kernels/dispatch.hpp"

// From rows of keys or values, as callers hold them, to f32 operands.

namespace oarlock::kernels {

/// GGUF's Q8_0 is an f16 scale and the bytes of a group.
inline constexpr Index q8_0_block_bytes = 2 + int8_group;

/// Up to a block of contiguous rows.
struct KeyRows {
  const void* first;
  /// In bytes.
  Index stride;
  /// Which rows are meant, or null for the first ones.
  const std::int32_t* listed;
  Index count;
  Index size;
  Ahead ahead;
};

/// By `Operand::Encoding`, where int8 is Q8_0. They write whole lines.
struct StagingKernels {
  using Stage = void (*)(const KeyRows&, const Staging& to);
  std::array<Stage, Operand::int8 + 1> keys;
  std::array<Stage, Operand::int8 + 1> values;
};

OARLOCK_DECLARE_KERNELS(StagingKernels, staging_kernels)

}  // namespace oarlock::kernels
