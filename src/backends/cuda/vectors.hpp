#pragma once

#include "core/checks.hpp"
#include "core/context_state.hpp"
#include "core/shapes.hpp"
#include "kernels/vector.hpp"

// Vector operations on a device. Arguments have been checked.

namespace oarlock::cuda {

/// `pattern` repeats the element over at least 16 bytes.
void fill(const void* pattern, const View& y, const ContextState& context);
void copy(const ConstView& x, const View& y, const ContextState& context);
void map(const Checks& checks, kernels::Map map, const LoopNest<3>& nest, const ConstView& a,
         const ConstView& b, const View& y, double parameter, const ContextState& context);

// These wait for their result.

/// `Reduction::dot` or `Reduction::asum`.
double sum(const Checks& checks, kernels::Reduction reduction, const ConstView& x, const ConstView& y,
           const ContextState& context);
Index iamax(const ConstView& x, const ContextState& context);
double largest_finite_magnitude(const Checks& checks, const ConstView& x, const ContextState& context);

}  // namespace oarlock::cuda
