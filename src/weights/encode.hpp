#pragma once

#include <span>

#include "weights/matrix.hpp"

// Writing packed weights.

namespace oarlock {

/// A changeable weight over the caller's memory, or over its own, with its bytes not yet written.
PackedWeight weight_in(const char* operation, std::span<const std::byte> memory, const PackedLayout& layout);
PackedWeight allocate_weight(const PackedLayout& layout);

/// A checked layout for a weight [outputs, inputs], with the default group size filled in.
PackedLayout layout_for(const ConstView& weight, Storage storage, Index group_size);

void check_changeable(const char* operation, const PackedWeight& weight);

/// Kernels shift a scale's exponent down by 24, which is exact from here up.
inline constexpr float smallest_scale = 0x1p-100F;

/// What a weight [outputs, inputs] would lose in each storage, once it is f32.
kernels::Survey survey_weight(const ConstView& weight, const ContextState& context);

/// Writes every byte of the panels, padding too, so that equal weights give equal bytes.
void encode_weight(const ConstView& weight, const Panels& panels, const ContextState& context);

/// The same for an i8 weight in int8 storage: its own values, with scales of 1.
void encode_integers(const ConstView& weight, const Panels& panels, const ContextState& context);

}  // namespace oarlock
