#include "weights/rounding/grid.hpp"

#include "weights/encode.hpp"

namespace oarlock::rounding {
namespace {

/// The search moves a group's ends from one level inside the outermost to two beyond it, in quarters.
constexpr int quarters_inside = 4;
constexpr int quarters_beyond = 8;

Four storable(Four scales, ScaleType type) {
  for (int lane = 0; lane < 4; ++lane) scales[lane] = storable_scale(scales[lane], type);
  return scales;
}

/// A group's range, measured in the steps of the grid that just spans it.
class Range {
 public:
  Range(const Group& group, const PackedLayout& layout)
      : levels(layout.storage), has_zero_point_(layout.has_zero_points) {
    Four low{}, high{};
    for (Index input = 0; input < group.count; ++input) {
      const Four value = load(group.values + input * group.stride);
      low = value < low ? value : low;
      high = value > high ? value : high;
    }
    reach = has_zero_point_ ? (levels.highest - levels.lowest) / 2 : -levels.lowest;
    const Four half = has_zero_point_ ? high / 2 - low / 2 : high > -low ? -high : -low;
    step = storable(half / reach, ScaleType::f32);
    centre_ = (high / 2 + low / 2) / step;
  }

  /// The one that centres the range, on a grid that is `fineness` times as fine.
  Four zero_point(float fineness) const {
    return has_zero_point_ ? levels.nearest((levels.lowest + levels.highest) / 2 - centre_ * fineness)
                           : Four{};
  }

  Levels levels;
  /// From the middle of the grid to the end that the group reaches, in steps.
  float reach;
  Four step;

 private:
  bool has_zero_point_;
  Four centre_;
};

}  // namespace

/// int8 stays symmetric, as dot products want.
Levels::Levels(Storage storage)
    : lowest(static_cast<float>(std::max(format_of(storage).lowest(), -127))),
      highest(static_cast<float>(format_of(storage).highest())) {
  if (format_of(storage).has_levels()) table = format_of(storage).levels;
}

Four Levels::nearest_in_table(Four values) const {
  values = values > lowest ? values : lowest;
  values = values < highest ? values : highest;
  Four nearest{}, least = Four{} + HUGE_VALF;
  for (const float level : table) {
    const Four distance = values > level ? values - level : level - values;
    nearest = distance < least ? level : nearest;
    least = distance < least ? distance : least;
  }
  return nearest;
}

Grid spanning_grid(const Group& group, const PackedLayout& layout) {
  const Range range(group, layout);
  return {storable(range.step, layout.scale_type), range.zero_point(1)};
}

Grid best_grid(const Group& group, const float* importance, const PackedLayout& layout) {
  const Range range(group, layout);
  const Four per_step = 1 / range.step;
  Grid best{range.step, range.zero_point(1)};
  Four best_gain{};
  const float level = range.levels.table.empty() ? 1 : range.reach / 8;
  for (int quarters = -quarters_inside; quarters <= quarters_beyond; ++quarters) {
    const float fineness = 1 + static_cast<float>(quarters) * level / (4 * range.reach);
    const Four zero_point = range.zero_point(fineness);
    Four cross{}, squares{};
    for (Index input = 0; input < group.count; ++input) {
      const Four value = load(group.values + input * group.stride) * per_step;
      const Four integer = range.levels.nearest(value * fineness + zero_point) - zero_point;
      cross += importance[input] * integer * value;
      squares += importance[input] * integer * integer;
    }
    // For these integers the least-squares scale is cross / squares, which takes `gain` off the error.
    const Four scale = cross / (squares > 0 ? squares : 1), gain = scale * cross;
    const auto is_better = gain > best_gain;
    best = {is_better ? scale * range.step : best.scale, is_better ? zero_point : best.zero_point};
    best_gain = is_better ? gain : best_gain;
  }
  return {storable(best.scale, layout.scale_type), best.zero_point};
}

}  // namespace oarlock::rounding
