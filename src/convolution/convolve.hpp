#pragma once

#include "convolution/problem.hpp"
#include "core/context_state.hpp"

namespace oarlock::convolving {

/// Plans a problem, and runs it on our own kernels and threads.
void convolve(const Problem& problem, const ContextState& context);

/// The same where x has `stride - 1` zeros between its pixels, and outputs are 1 apart in that. The zeros
/// take no work.
void convolve_transposed(const Problem& problem, const ContextState& context);

}  // namespace oarlock::convolving
