#pragma once

#include "gemm/plan.hpp"

namespace oarlock {

/// Computes part of a product on this thread, in blocks sized for the caches. With `reversed` the columns are
/// walked from the last, which changes no bits.
void multiply_blocked(const Product& product, const Plan& plan, const Part& part, bool reversed,
                      const ContextState& context);

}  // namespace oarlock
