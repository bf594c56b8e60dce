// Cuts a problem into boxes and slices, for the caches and the threads.

#include "convolution/plan.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "product/tuning.hpp"

namespace oarlock::convolving {
namespace {

/// The widest tile's columns.
constexpr Index strip_columns = 4 * panel_width;
/// The shares of the L2 cache for a window, for a box's sums in one strip, and for weights that stay in it.
constexpr Index window_percent = 40, sums_percent = 25, weights_percent = 50;
/// Fewer do not pay for reading the weights again, or for decoding them.
constexpr Index least_box_pixels = 48;
/// By channel, boxes of operands that are not staged only share the work out.
constexpr Index most_unstaged_pixels = 4096;
constexpr Index sliding_bytes_in_l1 = 32 << 10;
/// Below this, a part that moves to another core costs more than the waiting that it saves.
constexpr double cycles_per_part = 5e5;
constexpr Index most_parts_each = 4;

Index pixel_bytes(const Method& method, Index channels) {
  if (method.stager.stage == nullptr)
    return (method.is_by_channel() ? round_up(channels, panel_width) : channels) * Index{sizeof(float)};
  const Index before_last = (channels - 1) / method.pixel.block;
  return before_last * method.pixel.block_bytes +
         method.stager.bytes(channels - before_last * method.pixel.block);
}

WindowLayout window_for(const Problem& problem, const Plan& plan) {
  const Method& method = plan.method;
  WindowLayout window{
      .bytes = pixel_bytes(method, method.is_by_channel() ? plan.column_block : problem.group_inputs())};
  for (int at = line_axis; at >= 0; --at) {
    const Axis& axis = problem.axes[at];
    const Index outputs = plan.box[at], by_tap = axis.taps * outputs;
    const Index span = method.skips_padding ? std::min(axis.span(outputs), axis.inputs) : axis.span(outputs);
    const bool is_by_tap = method.stages_x && by_tap < span;
    const Index stride = method.stages_x ? window.bytes : problem.x.strides[at] * Index{sizeof(float)};
    window.is_by_tap[at] = is_by_tap;
    window.strides[at] = stride;
    window.output_strides[at] = is_by_tap ? stride : axis.stride * stride;
    window.tap_strides[at] = (is_by_tap ? outputs : axis.dilation) * stride;
    window.bytes *= axis.taps == 0 ? 0 : std::min(by_tap, span);
  }
  return window;
}

/// Cuts the batch first, and lines last. Neighbours read their common inputs twice, so long lines are cut
/// before a box gets too flat.
void cut_further(const Problem& problem, Plan& plan) {
  constexpr Coordinates eagerness{1 << 20, 32, 32, 1};
  int chosen = 0;
  for (int at = 1; at < axis_count; ++at) {
    if ((plan.box[at] - 1) * eagerness[at] > (plan.box[chosen] - 1) * eagerness[chosen]) chosen = at;
  }
  const Index outputs = problem.axes[chosen].outputs;
  plan.boxes[chosen] = ceil_div(outputs, plan.box[chosen] - ceil_div(plan.box[chosen], 8));
  plan.box[chosen] = ceil_div(outputs, plan.boxes[chosen]);
}

/// By channel, the lines of pixels that a line of outputs reads should stay in the L1 cache for the next.
Index channels_of_a_slice(const Problem& problem) {
  if (problem.output_channels <= strip_columns) return problem.output_channels;
  const Index pixels = (problem.axes[line_axis - 1].taps + 1) * problem.axes[line_axis].inputs;
  return pixels <= sliding_bytes_in_l1 / (strip_columns * Index{sizeof(float)}) ? strip_columns
                                                                                : strip_columns / 2;
}

void fit_the_cache(const Problem& problem, const Machine& machine, Plan& plan) {
  const Method& method = plan.method;
  const bool is_unstaged = method.is_by_channel() && !method.stages_x && !method.stages_y;
  const auto share = [&](Index percent) {
    return std::min(machine.l2_cache_bytes, tuning::most_cache_bytes) * percent / 100;
  };
  const Index most_pixels =
      is_unstaged ? most_unstaged_pixels : share(sums_percent) / (strip_columns * Index{sizeof(float)});
  while (product_of(plan.box) > std::max(most_pixels, least_box_pixels)) cut_further(problem, plan);
  while (!is_unstaged && product_of(plan.box) > least_box_pixels &&
         window_for(problem, plan).bytes > share(window_percent))
    cut_further(problem, plan);
  plan.prefetches_weights =
      !method.is_by_channel() && problem.weight->bytes() / problem.groups > share(weights_percent);
}

double rough_cycles(const Problem& problem) {
  constexpr double steps_to_store = 8;
  const double depth = problem.taps() * static_cast<double>(problem.group_inputs());
  return static_cast<double>(product_of(problem.each(&Axis::outputs))) *
         static_cast<double>(ceil_div(problem.output_channels, panel_width)) * (depth + steps_to_store) *
         tuning::fma_cycles;
}

/// Threads share whichever is larger, the pixels or the weights, and each reads all of the other.
void share_among(int threads, const Problem& problem, const Machine& machine, Plan& plan) {
  const double cycles = rough_cycles(problem);
  if (threads == 1 || cycles < tuning::least_shared_cycles(machine)) return;
  plan.threads = static_cast<int>(std::clamp<double>(cycles / tuning::cycles_per_thread, 1, threads));
  plan.parts_each =
      static_cast<Index>(std::clamp<double>(cycles / cycles_per_part / plan.threads, 1, most_parts_each));

  const bool is_by_channel = plan.method.is_by_channel();
  const bool slices_share_lines = is_by_channel && problem.output_channels % panel_width != 0;
  const auto is_uneven = [&] {
    const Index units = slices_share_lines ? product_of(plan.boxes) : count_units(problem, plan);
    return 32 * (round_up(units, plan.threads) - units) > units;
  };
  if (!is_by_channel && problem.group_outputs() > product_of(problem.each(&Axis::outputs))) {
    while (is_uneven() && 2 * (plan.slices + 1) <= ceil_div(problem.group_outputs(), panel_width))
      ++plan.slices;
  }
  while (is_uneven() && product_of(plan.box) > least_box_pixels / 2) cut_further(problem, plan);
}

}  // namespace

Problem with_axes_joined(Problem problem) {
  const auto only_counts = [](const Axis& axis) {
    return axis.kernel == 1 && axis.taps == 1 && axis.stride == 1 && axis.start == 0 &&
           axis.outputs == axis.inputs;
  };
  Axis& line = problem.axes[line_axis];
  for (int at = line_axis - 1; at >= 0 && only_counts(line) && only_counts(problem.axes[at]); --at) {
    Axis& outer = problem.axes[at];
    const auto carries_on = [&](const Image& image) {
      return image.data == nullptr || image.strides[at] == line.outputs * image.strides[line_axis];
    };
    if (outer.outputs == 1) continue;
    if (!carries_on(problem.x) || !carries_on(problem.y) || !carries_on(problem.residual)) break;
    line.inputs = line.counted.end = line.outputs *= outer.outputs;
    outer = {};
  }
  return problem;
}

Index count_units(const Problem& problem, const Plan& plan) {
  return product_of(plan.boxes) * plan.slices * (plan.method.is_by_channel() ? 1 : problem.groups);
}

Plan plan_for(const Problem& problem, const Machine& machine, int threads) {
  Plan plan{.method = choose_method(problem, machine),
            .box = problem.each(&Axis::outputs),
            .boxes = {1, 1, 1, 1},
            .column_block = strip_columns};
  if (plan.method.is_by_channel()) {
    plan.column_block = channels_of_a_slice(problem);
    plan.slices = ceil_div(problem.output_channels, plan.column_block);
  }
  fit_the_cache(problem, machine, plan);
  share_among(threads, problem, machine, plan);
  plan.window = window_for(problem, plan);
  return plan;
}

std::string describe(const Plan& plan) {
  const Method& method = plan.method;
  return text("{}{}{}{}, boxes {}x{}x{}x{}, {} slices, {} threads",
              method.is_by_channel() ? method.by_channel.name : method.by_patch.name,
              method.stages_x ? ", stages x" : "", method.decoder != nullptr ? ", decodes the weight" : "",
              method.stages_y ? ", stages y" : "", plan.box[0], plan.box[1], plan.box[2], plan.box[3],
              plan.slices, plan.threads);
}

}  // namespace oarlock::convolving
