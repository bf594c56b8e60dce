#include "convolution/loops.hpp"
#include "convolution/unit.hpp"
#include "threads/interruption.hpp"

namespace oarlock::convolving {

void compute_by_channel(const Problem& problem, const Plan& plan, Range units, Isa isa) {
  Arena arena;
  Operands operands(problem, plan, isa, arena);
  kernels::ChannelBlock block;
  Index first_tap = 0, line_stride = cache_line;
  for (int at = line_axis; at > 0 && problem.weight != nullptr; line_stride *= problem.axes[at--].kernel) {
    first_tap += problem.axes[at].first_tap * line_stride;
    block.sweeps[at - 1].b_stride = problem.axes[at].tap_step * line_stride;
  }
  for (Index number = units.first; number < units.end; ++number) {
    const Unit unit = unit_at(problem, plan, number);
    const Index column = unit.outputs.first;
    block.columns = unit.outputs.size();
    stop_if_interrupted(static_cast<double>(product_of(unit.box.sizes) * block.columns) *
                        static_cast<double>(product_of(problem.each(&Axis::taps))));
    block.a = operands.window_of(unit);
    operands.begin_columns(unit, column, block);
    operands.begin_depth(column, 0, /*is_last=*/true, block);
    if (problem.weight != nullptr) block.b = advance(block.b, first_tap);
    const Coordinates c_strides = operands.sums_of(unit.box, column).strides;
    for (int at = 1; at < axis_count; ++at) {
      kernels::Sweep& sweep = block.sweeps[at - 1];
      sweep = {problem.axes[at].part(unit.box.corner[at], unit.box.sizes[at]), plan.window.output_strides[at],
               plan.window.tap_strides[at], problem.weight != nullptr ? sweep.b_stride : 0,
               c_strides[at] * Index{sizeof(float)}};
    }
    for (Index image = 0; image < unit.box.sizes[0]; ++image) {
      if (image > 0) {
        block.a = advance(block.a, plan.window.output_strides[0]);
        block.c = advance(block.c, c_strides[0] * Index{sizeof(float)});
        if (block.addend != nullptr)
          block.addend = advance(block.addend, c_strides[0] * Index{sizeof(float)});
      }
      plan.method.by_channel.reduce(block);
    }
    operands.end_columns(unit, column, block);
  }
}

}  // namespace oarlock::convolving
