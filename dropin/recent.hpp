#pragma once

#include "products.hpp"

namespace oarlock::dropin {

/// Checks and a plan take longer than a small product, and programs repeat their shapes. So each thread keeps
/// its recent small products prepared. Returns false, with nothing done, for a call that is not one.
bool run_if_small(const Gemm& call) noexcept;

}  // namespace oarlock::dropin
