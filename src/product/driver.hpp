#pragma once

#include <span>

#include "core/shapes.hpp"
#include "product/plan.hpp"

// Runs validated products on our own kernels and threads.

namespace oarlock {

/// Repeats a product over batch axes. The offsets are those of a, b and c, in elements.
using Batch = LoopNest<3>;

/// With k or alpha 0 only the epilogue is left.
inline bool ignores_inputs(const Product& product) {
  return product.k == 0 || (product.epilogue.alpha == 0 && product.epilogue.alpha_imag == 0);
}

inline Index members_to_join(const Product& product, const Batch& batch) {
  return batch.count() > 1 && batch.inner_stride()[0] == 0 ? members_to_join(product, batch.inner_length())
                                                           : 1;
}

/// Plans, and runs the plan.
void multiply_native(const Product& product, const Batch& batch, const ContextState& context);

/// Runs a plan that was made for this product and batch. It decides nothing.
void run_plan(const Product& product, const Batch& batch, const Plan& plan, const ContextState& context);

/// Layers on one a, which is staged once for all that want it alike.
void multiply_together(std::span<const Product> layers, const ContextState& context);

/// Writes the results of two such layers, multiplied element by element, to the c of both.
void multiply_gated(const Product& gate, const Product& up, const ContextState& context);

}  // namespace oarlock
