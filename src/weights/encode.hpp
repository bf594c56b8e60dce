#pragma once

#include <cmath>
#include <span>

#include "core/context_state.hpp"
#include "kernels/formats/encoding.hpp"
#include "weights/matrix.hpp"
#include "weights/weight.hpp"

// Writing packed weights.

namespace oarlock {

/// A changeable weight over the caller's memory, or over its own, with its bytes not yet written.
PackedWeight weight_in(const char* operation, std::span<const std::byte> memory, const PackedLayout& layout);
PackedWeight allocate_weight(const PackedLayout& layout);

/// A checked layout for a weight [outputs, inputs], with the default group size filled in.
PackedLayout layout_for(const ConstView& weight, Storage storage, const PackOptions& options,
                        bool has_offsets = false);

void check_changeable(const char* operation, const PackedWeight& weight);

/// Kernels shift a scale's exponent down by 24, which is exact from here up.
inline constexpr float smallest_scale = 0x1p-100F;

/// The nearest scale that can be stored and divided by. In e8m0 it is the least that is no smaller.
float storable_scale(float scale, ScaleType type);

/// Stores a scale or an offset that the type can hold. A byte that two share must begin as 0.
inline void set_entry(const GroupTable& table, ScaleType type, Index entry, float value) {
  std::uint8_t& byte = static_cast<std::uint8_t*>(table.entries)[entry];
  switch (type) {
    case ScaleType::f32: static_cast<float*>(table.entries)[entry] = value; break;
    case ScaleType::f16: static_cast<Float16*>(table.entries)[entry] = Float16(value); break;
    case ScaleType::e8m0: byte = static_cast<std::uint8_t>(std::ilogb(value) + e8m0_bias); break;
    case ScaleType::two_level: byte = static_cast<std::uint8_t>(static_cast<int>(value)); break;
    case ScaleType::two_level_nibbles:
      byte |= static_cast<std::uint8_t>(static_cast<int>(value) << table.shift);
  }
}

/// What a weight [outputs, inputs] would lose in each storage, once it is f32.
kernels::Survey survey_weight(const ConstView& weight, const ContextState& context);

/// Whether f16 holds the scale of each group of a layout about as well as f32 would.
bool suits_f16_scales(const ConstView& weight, const PackedLayout& layout, const ContextState& context);

/// Of a weight once it is f32. The search ends at one that is `enough`.
float largest_magnitude(const ConstView& weight, float enough, Isa isa);

/// Writes every byte of the panels, padding too, so that equal weights give equal bytes. Floats take no
/// layout with zero points, or with groups that end inside a line.
void encode_weight(const ConstView& weight, const Panels& panels, const ContextState& context);

/// The same for an i8 weight in int8 storage: its own values, with scales of 1.
void encode_integers(const ConstView& weight, const Panels& panels, const ContextState& context);

}  // namespace oarlock
