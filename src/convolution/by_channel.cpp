#include "convolution/loops.hpp"
#include "convolution/unit.hpp"
#include "threads/interruption.hpp"

namespace oarlock::convolving {
namespace {

/// The bytes between a weight's neighbouring taps along each axis, as each takes a line. Pooling has none.
Coordinates strides_of_taps(const Problem& problem) {
  Coordinates strides{};
  Index bytes = problem.weight != nullptr ? cache_line : 0;
  for (int at = line_axis; at > 0; bytes *= problem.axes[at--].kernel) strides[at] = bytes;
  return strides;
}

/// Takes a copy of the block through a batch, whose sums are `c_stride` bytes apart.
void reduce_images(const Plan& plan, kernels::ChannelBlock block, Index images, Index c_stride) {
  for (; images > 0; --images) {
    plan.method.by_channel.reduce(block);
    block.a = advance(block.a, plan.window.output_strides[0]);
    block.c = advance(block.c, c_stride);
    if (block.addend != nullptr) block.addend = advance(block.addend, c_stride);
  }
}

}  // namespace

void compute_by_channel(const Problem& problem, const Plan& plan, Range units, Isa isa) {
  Arena arena;
  Operands operands(problem, plan, isa, arena);
  const Coordinates b_strides = strides_of_taps(problem);
  kernels::ChannelBlock block{};
  for (Index number = units.begin; number < units.end; ++number) {
    const Unit unit = unit_at(problem, plan, number);
    const Index column = unit.outputs.begin;
    block.columns = unit.outputs.size();
    stop_if_interrupted(static_cast<double>(product_of(unit.box.sizes) * block.columns) * problem.taps());
    block.a = operands.window_of(unit);
    operands.begin_columns(unit, column, block);
    operands.begin_depth(column, 0, /*is_last=*/true, block);
    block.b = advance(block.b, dot(problem.each(&Axis::first_tap), b_strides));
    const Coordinates c_strides = operands.sums_of(unit.box, column).strides;
    for (int at = 1; at < axis_count; ++at) {
      kernels::Sweep& sweep = block.sweeps[at - 1];
      static_cast<Axis&>(sweep) = problem.axes[at].part(unit.box.corner[at], unit.box.sizes[at]);
      sweep.a_output_stride = plan.window.output_strides[at];
      sweep.a_tap_stride = plan.window.tap_strides[at];
      sweep.b_stride = sweep.tap_step * b_strides[at];
      sweep.c_stride = c_strides[at] * Index{sizeof(float)};
    }
    reduce_images(plan, block, unit.box.sizes[0], c_strides[0] * Index{sizeof(float)});
    operands.end_columns(unit, column, block);
  }
}

}  // namespace oarlock::convolving
