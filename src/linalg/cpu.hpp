#pragma once

#include "linalg/batch.hpp"

// The CPU's three paths. The choice never depends on the size of the batch, so that a matrix of a stack gives
// the same bits alone and in company.

namespace oarlock::linalg {

/// A context that names a LAPACK, or a back end, gives it all but the smallest real matrices.
bool fits_lanes(const Problem& problem, bool names_lapack);
void run_in_lanes(Batch& batch, const ContextState& context);
/// Smaller families fill too few groups of lanes to be worth gathering.
inline constexpr Index least_family_in_lanes = 32;

bool fits_blocks(const Problem& problem);
void run_in_blocks(Batch& batch, const Context& context);

void run_on_lapack(Batch& batch, const ContextState& context);
/// For a matrix that the lanes gave up on.
void run_one_on_lapack(Batch& batch, Index step, const ContextState& context);

/// Roughly, the multiply-adds of one family.
double work_of_a_family(const Batch& batch);

}  // namespace oarlock::linalg
