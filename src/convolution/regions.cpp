#include "convolution/regions.hpp"

#include <algorithm>

namespace oarlock::convolving {
namespace {

/// The outputs from `first` that have the same taps on inputs. They end where a tap passes an edge.
Range stretch_from(const Axis& axis, Index first) {
  const auto passes = [&](Index taps_before, Index edge) {
    if (taps_before == 0) return axis.outputs;
    return std::min(ceil_div(edge - axis.start - (taps_before - 1) * axis.dilation, axis.stride),
                    axis.outputs);
  };
  const Range taps = axis.taps_on_inputs(first);
  return {first, std::min(passes(taps.begin, 0), passes(taps.end, axis.inputs))};
}

/// It stops counting past the limit.
Coordinates count_stretches(const Problem& problem) {
  Coordinates counts{};
  for (int at = 0; at < axis_count; ++at) {
    const Axis& axis = problem.axes[at];
    for (Index first = 0; first < axis.outputs && counts[at] <= most_regions; ++counts[at])
      first = stretch_from(axis, first).end;
  }
  return counts;
}

}  // namespace

bool has_few_regions(const Problem& problem) { return product_of(count_stretches(problem)) <= most_regions; }

std::span<Region> regions_of(const Problem& problem, bool skips_padding, Arena& arena) {
  const Coordinates counts = skips_padding ? count_stretches(problem) : Coordinates{1, 1, 1, 1};
  const std::span regions(arena.take<Region>(product_of(counts)),
                          static_cast<std::size_t>(product_of(counts)));
  Region region;
  auto next = regions.begin();
  Coordinates last{-1, -1, -1, -1};
  for_each_point(counts, [&](const Coordinates& position) {
    for (int at = 0; at < axis_count; ++at) {
      if (position[at] == last[at]) continue;
      const Axis& axis = problem.axes[at];
      const Index first = position[at] == 0 ? 0 : region.outputs[at].end;
      region.outputs[at] = skips_padding ? stretch_from(axis, first) : Range{0, axis.outputs};
      region.taps[at] = skips_padding ? axis.taps_on_inputs(first) : Range{0, axis.taps};
    }
    last = position;
    *next++ = region;
  });
  return regions;
}

}  // namespace oarlock::convolving
