#pragma once

#include "convolution/runs.hpp"

// One thread's loops over some units, for each kind of scheme.

namespace oarlock::convolving {

void compute_by_patch(const Problem& problem, const Plan& plan, const PatchRuns& runs, Range units, Isa isa);
void compute_by_channel(const Problem& problem, const Plan& plan, Range units, Isa isa);

}  // namespace oarlock::convolving
