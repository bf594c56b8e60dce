#pragma once

#include "convolution/plan.hpp"
#include "convolution/regions.hpp"

namespace oarlock::convolving {

using Runs = std::span<const kernels::Run>;

/// Which inputs of a patch meet which of the weight. Those are cut into depth blocks, whose sums start from
/// zero.
struct PatchRuns {
  std::span<const Region> regions = {};
  /// Where each depth block that has a run begins. There is at least one, even if no tap is left.
  std::span<const Index> steps = {};
  /// For each depth block, a list for each region.
  const Runs* lists = nullptr;
  Index depth_block = 0;

  Runs of(Index step, Index region) const { return lists[step / depth_block * std::ssize(regions) + region]; }
};

PatchRuns runs_for(const Problem& problem, const Plan& plan, Arena& arena);

}  // namespace oarlock::convolving
