#pragma once

#include "weights/matrix.hpp"

namespace oarlock {

/// The most inputs whose quantized products cannot overflow 32 bits.
inline constexpr Index most_quantized_inputs = Index{1} << 17;

/// Computes part of a product in exact integers: bytes by bytes, or f32 rows that it quantizes first.
void multiply_integers(const Product& product, const Part& part, bool reversed, const ContextState& context);

}  // namespace oarlock
