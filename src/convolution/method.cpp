// Chooses a problem's scheme, and what is staged for it.

#include "convolution/plan.hpp"
#include "convolution/regions.hpp"
#include "kernels/product/narrow.hpp"
#include "kernels/quantized/quantized.hpp"
#include "product/tuning.hpp"

namespace oarlock::convolving {
namespace {

/// With fewer channels in a group, rounding each pixel and scaling its sums costs more than integers save.
constexpr Index least_channels_for_integers = 32;

/// Each tap must begin a line of the weight.
bool runs_on_integers(const Problem& problem) {
  return problem.arithmetic != Arithmetic::full && problem.group_inputs() >= least_channels_for_integers &&
         problem.group_inputs() % format_of(Storage::int8).steps_per_line == 0;
}

Method on_integers(const Problem& problem, const Machine& machine) {
  const bool is_fused = machine.has_byte_dot_product, is_int16 = problem.arithmetic == Arithmetic::int16;
  const kernels::IntegerSchemes& of_products = kernels::integer_schemes(machine.isa, is_fused);
  const kernels::IntegerPatchSchemes& schemes =
      is_fused ? kernels::fused_integer_patches(machine.isa) : kernels::plain_integer_patches(machine.isa);
  const kernels::Stager& stager = (is_int16 ? of_products.int16 : of_products.one_scale).stager;
  const Index block = is_int16 ? problem.weight->run() : problem.group_inputs();
  return {.by_patch = is_int16 ? schemes.int16 : schemes.one_scale,
          .stager = stager,
          .pixel = {.block = block,
                    .block_bytes = stager.bytes(block),
                    .header_bytes = stager.bytes(0),
                    .input_bytes = (stager.bytes(cache_line) - stager.bytes(0)) / cache_line},
          .depth_block = is_int16 ? problem.weight->run() : problem.weight->layout.inputs};
}

Method for_pooling(const Problem& problem, const Machine& machine) {
  const kernels::ChannelSchemes& schemes = kernels::channel_schemes(machine.isa);
  return {.by_channel = problem.reduction == Reduction::largest ? schemes.largest : schemes.average};
}

Method on_floats(const Problem& problem, const Machine& machine) {
  const Panels& weight = *problem.weight;
  const kernels::Scheme* decoder = weight.format().is_narrow()
                                       ? &kernels::narrow_schemes(machine.isa, weight.layout).decoded_once
                                       : nullptr;
  if (problem.group_inputs() > 1 || problem.group_outputs() > 1) {
    return {.by_patch = kernels::patch_tiles(machine.isa),
            .pixel = {.block = problem.group_inputs()},
            .depth_block = tuning::depth_block,
            .decoder = decoder};
  }
  const kernels::ChannelSchemes& schemes = kernels::channel_schemes(machine.isa);
  const kernels::ChannelScheme sliding = schemes.sliding(problem.axes[1], problem.axes[line_axis]);
  return {.by_channel = sliding.reduce != nullptr ? sliding : schemes.depthwise,
          .depth_block = weight.layout.inputs,
          .decoder = decoder};
}

bool writes_y_in_place(const Problem& problem, const Method& method) {
  const Image &y = problem.y, &residual = problem.residual;
  const bool has_whole_panels =
      method.is_by_channel() || problem.groups == 1 || problem.group_outputs() % panel_width == 0;
  return y.is_channels_last_f32() && has_whole_panels &&
         (residual.data == nullptr || (residual.is_channels_last_f32() && residual.strides == y.strides));
}

}  // namespace

Method choose_method(const Problem& problem, const Machine& machine) {
  Method method = problem.weight == nullptr   ? for_pooling(problem, machine)
                  : runs_on_integers(problem) ? on_integers(problem, machine)
                                              : on_floats(problem, machine);
  method.skips_padding = method.is_by_channel() || has_few_regions(problem);
  method.stages_x =
      method.stager.stage != nullptr || !problem.x.is_channels_last_f32() || !method.skips_padding;
  method.stages_y = !writes_y_in_place(problem, method);
  return method;
}

}  // namespace oarlock::convolving
