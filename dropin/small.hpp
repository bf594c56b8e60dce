#pragma once

#include "products.hpp"

// NumPy runs a stack of small matrices as one call each, and making a call's views would take longer than its
// arithmetic. So on x86 small real products run here. Each of these takes a valid call that changes
// something, and returns false if the library must do it.

namespace oarlock::dropin {

bool gemm_if_small(const Gemm& call) noexcept;

/// `rows` and `depth` are those after `a.trans`.
bool gemv_if_small(DType dtype, int layout, Index rows, Index depth, const Operand& a, const Operand& x,
                   const Operand& y, const ProductOptions& options) noexcept;

}  // namespace oarlock::dropin
