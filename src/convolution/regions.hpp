#pragma once

#include <span>

#include "convolution/problem.hpp"
#include "core/memory.hpp"

namespace oarlock::convolving {

/// Outputs that use the same taps: the middle of an image, or an edge or a corner whose padding is skipped.
struct Region {
  std::array<Range, axis_count> outputs;
  std::array<Range, axis_count> taps;
};

/// With more, they are too thin for tiles.
inline constexpr Index most_regions = 32;

/// Whether at most that many regions have only taps that fall on inputs.
bool has_few_regions(const Problem& problem);

/// Those regions, or else one with every output and tap.
std::span<Region> regions_of(const Problem& problem, bool skips_padding, Arena& arena);

}  // namespace oarlock::convolving
