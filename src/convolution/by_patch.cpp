#include <algorithm>

#include "convolution/loops.hpp"
#include "convolution/unit.hpp"
#include "product/operands.hpp"
#include "threads/interruption.hpp"

namespace oarlock::convolving {
namespace {

/// The pixels of a box, region after region, as a kernel's rows. Like boxes share one list.
class PixelList {
 public:
  PixelList(const Plan& plan, std::span<const Region> regions, Arena& arena)
      : plan_(plan),
        regions_(regions),
        patches_(arena.take<Index>(product_of(plan.box))),
        pixels_(arena.take<Index>(product_of(plan.box))) {}

  void make(const Box& box, const Coordinates& strides_of_sums) {
    bool is_alike = std::exchange(strides_, strides_of_sums) == strides_of_sums;
    for (Index region = 0; region < std::ssize(regions_); ++region) {
      const Box part = part_in(regions_[region], box);
      is_alike &= std::exchange(parts_[region], part) == part;
    }
    if (is_alike) return;
    Index row = 0;
    for (Index region = 0; region < std::ssize(regions_); ++region) {
      const Box& part = parts_[region];
      Coordinates lines = part.sizes;
      const Index length = std::exchange(lines[line_axis], 1);
      const Coordinates& in_window = plan_.window.output_strides;
      const Index next_patch = in_window[line_axis], next_pixel = strides_[line_axis];
      first_rows_[region] = row;
      for_each_point(lines, [&](const Coordinates& line) {
        Index patch = dot(part.corner, in_window) + dot(line, in_window);
        Index pixel = dot(part.corner, strides_) + dot(line, strides_);
        for (const Index end = row + length; row < end; ++row, patch += next_patch, pixel += next_pixel) {
          patches_[row] = patch;
          pixels_[row] = pixel * Index{sizeof(float)};
        }
      });
    }
  }

  Index rows_in(Index region) const { return product_of(parts_[region].sizes); }

  void point_at(Index region, kernels::PatchBlock& block) const {
    block.rows = rows_in(region);
    block.patches = patches_ + first_rows_[region];
    block.pixels = pixels_ + first_rows_[region];
  }

 private:
  /// From the box's corner.
  static Box part_in(const Region& region, const Box& box) {
    Box part;
    for (int at = 0; at < axis_count; ++at) {
      part.corner[at] = std::max<Index>(region.outputs[at].begin - box.corner[at], 0);
      part.sizes[at] = std::min(region.outputs[at].end - box.corner[at], box.sizes[at]) - part.corner[at];
      if (part.sizes[at] <= 0) return {};
    }
    return part;
  }

  const Plan& plan_;
  std::span<const Region> regions_;
  Index* patches_;
  Index* pixels_;
  Coordinates strides_ = {};
  std::array<Box, most_regions> parts_ = {};
  std::array<Index, most_regions> first_rows_;
};

class PatchLoops {
 public:
  PatchLoops(const Problem& problem, const Plan& plan, const PatchRuns& runs, Isa isa)
      : weight_(*problem.weight),
        plan_(plan),
        runs_(runs),
        operands_(problem, plan, isa, arena_),
        list_(plan, runs.regions, arena_) {}

  void compute(const Unit& unit, bool prefetches_weights) {
    const Coordinates strides = operands_.sums_of(unit.box, 0).strides;
    list_.make(unit.box, strides);
    kernels::PatchBlock block;
    block.has_scattered_pixels = strides[line_axis] > plan_.column_block;
    block.a = operands_.window_of(unit);
    // A group may begin inside a panel, whose other columns are then computed and dropped.
    const Index begin = unit.outputs.begin / panel_width * panel_width, end = unit.outputs.end;
    for (Index column = begin; column < end; column += block.columns) {
      block.columns = columns_from(column, end);
      const Index next_column = column + block.columns < end ? column + block.columns : begin;
      operands_.begin_columns(unit, column, block);
      for (std::size_t number = 0; number < runs_.steps.size(); ++number) {
        const Index step = runs_.steps[number];
        const bool is_last = number + 1 == runs_.steps.size();
        operands_.begin_depth(column, step, is_last, block);
        stop_if_interrupted(static_cast<double>(product_of(unit.box.sizes) * block.columns * block.depth));
        multiply_regions(block, step,
                         !prefetches_weights ? kernels::Region{}
                         : is_last           ? weights_of(next_column, end, runs_.steps[0])
                                             : weights_of(column, end, runs_.steps[number + 1]));
        block.addend = block.c;
      }
      operands_.end_columns(unit, column, block);
    }
  }

 private:
  /// The largest has the time to prefetch.
  void multiply_regions(kernels::PatchBlock& block, Index step, const kernels::Region& ahead) const {
    Index largest = 0;
    for (Index region = 1; region < std::ssize(runs_.regions); ++region)
      largest = list_.rows_in(region) > list_.rows_in(largest) ? region : largest;
    for (Index region = 0; region < std::ssize(runs_.regions); ++region) {
      list_.point_at(region, block);
      if (block.rows == 0) continue;
      block.runs = runs_.of(step, region);
      block.ahead = region == largest ? ahead : kernels::Region{};
      plan_.method.by_patch.multiply(block);
    }
  }

  /// Whole blocks, but that the last two are alike, as a strip of one panel waits on its loads.
  Index columns_from(Index column, Index end) const {
    const Index left = end - column, most = plan_.column_block;
    return left <= most ? left : left >= 2 * most ? most : round_up(ceil_div(left, 2), panel_width);
  }

  kernels::Region weights_of(Index column, Index end, Index step) const {
    const Index depth = std::min(runs_.depth_block, weight_.layout.inputs - step);
    return region_of(weight_,
                     {.column = column, .columns = columns_from(column, end), .step = step, .depth = depth});
  }

  const Panels& weight_;
  const Plan& plan_;
  const PatchRuns& runs_;
  Arena arena_;
  Operands operands_;
  PixelList list_;
};

}  // namespace

void compute_by_patch(const Problem& problem, const Plan& plan, const PatchRuns& runs, Range units, Isa isa) {
  PatchLoops loops(problem, plan, runs, isa);
  for (Index number = units.begin; number < units.end; ++number)
    loops.compute(unit_at(problem, plan, number), plan.prefetches_weights || number == units.begin);
}

}  // namespace oarlock::convolving
