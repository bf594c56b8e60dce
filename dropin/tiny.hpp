#pragma once

#include "products.hpp"

namespace oarlock::dropin {

/// Multiplies real matrices of up to 8 rows and columns here, in less time than making their views would
/// take. NumPy runs a stack of them as one call each. `call` is valid. Returns false if the library must do
/// it.
bool multiply_if_tiny(const Gemm& call) noexcept;

}  // namespace oarlock::dropin
