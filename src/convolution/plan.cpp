#include "convolution/plan.hpp"

#include <algorithm>

#include "convolution/regions.hpp"
#include "core/text.hpp"
#include "kernels/product/narrow.hpp"
#include "kernels/quantized/quantized.hpp"
#include "product/tuning.hpp"
#include "weights/matrix.hpp"

extern "C" {
__attribute__((visibility("default"))) long oarlock_knob[16];
}
static int knob_init = [] {
  for (int i = 0; i < 16; ++i)
    if (const char* v = getenv(("K" + std::to_string(i)).c_str())) oarlock_knob[i] = atol(v);
  return 0;
}();
#define KNOB(i, v) (oarlock_knob[i] ? oarlock_knob[i] : (v))

namespace oarlock::convolving {
namespace {

/// With fewer channels in a group, scaling each pixel's sums costs more than integers save.
#define least_channels_for_integers KNOB(12, 32)
/// A box has enough pixels to pay for reading its weights from beyond the cache, or for decoding them.
#define box_pixels KNOB(0, 1024)
constexpr Index least_box_pixels = 48;
/// The share of the L2 cache for a window.
#define window_percent KNOB(1, 40)
/// By channel, each input is used only a few times, so a window should stay near the L1 cache.
#define channel_window_bytes (KNOB(2, 32) * 1024)
#define most_slice_channels KNOB(3, 64)
constexpr Index strip_columns = 4 * panel_width;

bool runs_on_integers(const Problem& problem) {
  return problem.arithmetic != Arithmetic::full && problem.group_inputs() >= least_channels_for_integers &&
         problem.group_inputs() % 4 == 0;
}

void choose_integers(const Problem& problem, const Machine& machine, Method& method) {
  const bool is_fused = machine.has_byte_dot_product;
  const kernels::IntegerSchemes& of_products = kernels::integer_schemes(machine.isa, is_fused);
  const kernels::IntegerPatchSchemes& schemes =
      is_fused ? kernels::fused_integer_patches(machine.isa) : kernels::plain_integer_patches(machine.isa);
  const bool is_int16 = problem.arithmetic == Arithmetic::int16;
  method.by_patch = is_int16 ? schemes.int16 : schemes.one_scale;
  method.stager = (is_int16 ? of_products.int16 : of_products.one_scale).stager;
  const Index block = is_int16 ? problem.weight->run() : problem.group_inputs();
  const Index header_bytes = method.stager.bytes(0);
  method.pixel = {.block = block,
                  .block_bytes = method.stager.bytes(block),
                  .header_bytes = header_bytes,
                  .input_bytes = (method.stager.bytes(cache_line) - header_bytes) / cache_line};
  method.depth_block = is_int16 ? problem.weight->run() : problem.weight->layout.inputs;
}

kernels::ChannelScheme scheme_by_channel(const Problem& problem, const Machine& machine) {
  const kernels::ChannelSchemes& schemes = kernels::channel_schemes(machine.isa);
  if (problem.weight == nullptr)
    return problem.reduction == Reduction::largest ? schemes.largest : schemes.average;
  const kernels::ChannelScheme sliding = schemes.sliding(problem.axes[1], problem.axes[line_axis]);
  return sliding.reduce != nullptr && KNOB(4, 1) == 1 ? sliding : schemes.depthwise;
}

Method method_for(const Problem& problem, const Machine& machine) {
  Method method{.pixel = {.block = problem.group_inputs()}, .depth_block = tuning::depth_block};
  if (problem.group_inputs() == 1 && problem.group_outputs() == 1) {
    method.by_channel = scheme_by_channel(problem, machine);
    if (problem.weight != nullptr) method.depth_block = problem.weight->layout.inputs;
  } else {
    method.by_patch = kernels::patch_tiles(machine.isa);
  }
  if (runs_on_integers(problem)) {
    choose_integers(problem, machine, method);
  } else if (problem.weight != nullptr && problem.weight->format().is_narrow()) {
    method.decoder = &kernels::narrow_schemes(machine.isa, problem.weight->layout).decoded_once;
  }
  method.skips_padding = method.is_by_channel() ||
                         (has_few_regions(problem) &&
                          (KNOB(9, 1) == 1 || !std::ranges::any_of(problem.axes, &Axis::reads_padding)));
  method.stages_x =
      method.stager.stage != nullptr || !problem.x.is_channels_last_f32() || !method.skips_padding;
  const Image& residual = problem.residual;
  const bool splits_panels =
      !method.is_by_channel() && problem.groups > 1 && problem.group_outputs() % panel_width != 0;
  method.stages_y = !problem.y.is_channels_last_f32() || splits_panels ||
                    (residual.data != nullptr &&
                     !(residual.is_channels_last_f32() && residual.strides == problem.y.strides));
  return method;
}

Index pixel_bytes(const Method& method, Index channels) {
  if (method.stager.stage == nullptr)
    return (method.is_by_channel() ? round_up(channels, panel_width) : channels) * Index{sizeof(float)};
  const Index before_last = (channels - 1) / method.pixel.block;
  return before_last * method.pixel.block_bytes +
         method.stager.bytes(channels - before_last * method.pixel.block);
}

WindowLayout window_for(const Problem& problem, const Method& method, const Coordinates& box,
                        Index channels) {
  WindowLayout window{.bytes = pixel_bytes(method, channels)};
  for (int at = line_axis; at >= 0; --at) {
    const Axis& axis = problem.axes[at];
    const Index by_tap = axis.taps * box[at];
    const bool is_by_tap = method.stages_x && by_tap < axis.span(box[at]);
    const Index stride = method.stages_x ? window.bytes : problem.x.strides[at] * Index{sizeof(float)};
    window.is_by_tap[at] = is_by_tap;
    window.strides[at] = stride;
    window.output_strides[at] = is_by_tap ? stride : axis.stride * stride;
    window.tap_strides[at] = (is_by_tap ? box[at] : axis.dilation) * stride;
    window.bytes *= std::max<Index>(std::min(by_tap, axis.span(box[at])), 0);
  }
  return window;
}

/// Cuts the batch first. After that it keeps boxes about square, as neighbours stage their common inputs
/// twice, but with lines some times as long.
void cut_further(const Problem& problem, Plan& plan) {
  constexpr Coordinates eagerness{1 << 20, 8, 8, 1};
  int chosen = 0;
  for (int at = 1; at < axis_count; ++at) {
    if ((plan.box[at] - 1) * eagerness[at] > (plan.box[chosen] - 1) * eagerness[chosen]) chosen = at;
  }
  const Index outputs = problem.axes[chosen].outputs;
  plan.boxes[chosen] = ceil_div(outputs, plan.box[chosen] - ceil_div(plan.box[chosen], 8));
  plan.box[chosen] = ceil_div(outputs, plan.boxes[chosen]);
}

/// By channel, the lines of pixels that a line of outputs reads should stay in the L1 cache for the next.
Index slice_channels(const Problem& problem) {
  constexpr Index unit = 2 * panel_width;
  if (problem.output_channels <= 2 * unit) return problem.output_channels;
  const Axis& line = problem.axes[line_axis];
  const Index bytes =
      (problem.axes[line_axis - 1].taps + 1) * std::max<Index>(line.inputs, 1) * Index{sizeof(float)};
  return std::clamp<Index>(KNOB(11, 32) * 1024 / bytes / unit, 1, 2) * unit;
}

double rough_cycles(const Problem& problem) {
  const Index depth = product_of(problem.each(&Axis::taps)) * problem.group_inputs();
  return static_cast<double>(product_of(problem.each(&Axis::outputs))) *
         static_cast<double>(ceil_div(problem.output_channels, panel_width)) *
         static_cast<double>(depth + 4) * tuning::fma_cycles;
}

}  // namespace

Problem with_axes_joined(Problem problem) {
  const auto only_counts = [](const Axis& axis) {
    return axis.kernel == 1 && axis.taps == 1 && axis.stride == 1 && !axis.reads_padding() && axis.start == 0;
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

Plan plan_for(const Problem& problem, const Machine& machine, int threads) {
  Plan plan{
      .method = method_for(problem, machine), .box = problem.each(&Axis::outputs), .boxes = {1, 1, 1, 1}};
  const Method& method = plan.method;
  const double cycles = rough_cycles(problem);
  if (cycles >= tuning::least_shared_cycles(machine))
    plan.threads = static_cast<int>(std::clamp<double>(cycles / tuning::cycles_per_thread, 1, threads));

  const Index pixels = product_of(plan.box), groups = method.is_by_channel() ? 1 : problem.groups;
  const Index panels = ceil_div(problem.output_channels / groups, panel_width);
  plan.column_block = method.is_by_channel() ? slice_channels(problem) : strip_columns;
  if (method.is_by_channel()) plan.slices = ceil_div(problem.output_channels, plan.column_block);
  plan.window_channels = method.is_by_channel() ? plan.column_block : problem.group_inputs();
  const Index room =
      method.is_by_channel() ? channel_window_bytes : machine.l2_cache_bytes * window_percent / 100;
  const auto is_too_large = [&] {
    const Index count = product_of(plan.box);
    if (method.is_by_channel() && !method.stages_x && !method.stages_y) return count > KNOB(7, 4096);
    return count > box_pixels || (count > least_box_pixels &&
                                  window_for(problem, method, plan.box, plan.window_channels).bytes > room);
  };
  while (is_too_large()) cut_further(problem, plan);

  // Threads share whichever is larger, the pixels or the weights, and each reads all of the other.
  const auto is_uneven = [&] {
    const Index units = product_of(plan.boxes) * groups * plan.slices;
    return units * 8 < round_up(units, plan.threads) * 7;
  };
  const bool cuts_columns = !method.is_by_channel() && problem.group_outputs() > pixels;
  while (is_uneven() && cuts_columns && 2 * (plan.slices + 1) <= panels) ++plan.slices;
  while (is_uneven() && product_of(plan.box) > least_box_pixels / 2) cut_further(problem, plan);

  plan.window = window_for(problem, method, plan.box, plan.window_channels);
  plan.prefetches_weights = problem.weight != nullptr && !method.is_by_channel() &&
                            problem.weight->bytes() / groups > machine.l2_cache_bytes * KNOB(5, 50) / 100;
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
