#include "oarlock/convolution.hpp"

#include "convolution/convolve.hpp"
#include "ops/convolution/geometry.hpp"
#include "ops/layer.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

using Axes = std::array<convolving::Axis, convolving::axis_count>;

Index input_channels_of(const PackedLayout& layout) {
  return layout.inputs / layout.kernel.taps() * layout.kernel.groups;
}

void check_fit(const Checks& check, const Dims& x, const PackedLayout& layout) {
  if (layout.kernel.axes() == 0) {
    fail(ErrorCode::invalid_argument, "{}: the weight is a matrix, but must come from pack_convolution",
         check.operation());
  }
  if (x.size() != 2 + layout.kernel.axes()) {
    fail(ErrorCode::shape_mismatch,
         "{}: x has shape {} but must be {}-D: the batch, the channels and the kernel's {}",
         check.operation(), x, 2 + layout.kernel.axes(), layout.kernel.axes());
  }
  if (x[1] != input_channels_of(layout)) {
    fail(ErrorCode::shape_mismatch, "{}: x has shape {}, with {} channels, but the weight expects {}",
         check.operation(), x, x[1], input_channels_of(layout));
  }
}

Axes axes_for(const Checks& check, const Dims& x, const PackedLayout& layout,
              const ConvolutionOptions& options) {
  check_fit(check, x, layout);
  const ImageGeometry geometry(check, x);
  convolving::Coordinates kernel{1, 1, 1, 1};
  for (int axis = 0; axis < layout.kernel.axes(); ++axis)
    kernel[geometry.place_of(axis)] = layout.kernel.shape[axis];
  const auto stride = geometry.numbers("stride", options.stride, 1);
  const auto dilation = geometry.numbers("dilation", options.dilation, 1);
  const auto before = geometry.numbers("padding", options.padding, 0);
  const auto after =
      options.end_padding.size() == 0 ? before : geometry.numbers("end_padding", options.end_padding, 0);
  const auto extra = geometry.numbers("output_padding", options.output_padding, 0);
  if (!layout.kernel.is_transposed) {
    if (extra != convolving::Coordinates{})
      fail(ErrorCode::invalid_argument, "{}: output_padding is for a transposed convolution",
           check.operation());
    return geometry.sliding_axes(kernel, stride, dilation, before, after);
  }

  const auto inputs = geometry.inputs();
  Axes axes;
  for (int at = 0; at < convolving::axis_count; ++at) {
    const Index reach = (kernel[at] - 1) * dilation[at];
    axes[at] = {.inputs = inputs[at],
                .outputs = (inputs[at] - 1) * stride[at] + reach + 1 + extra[at] - before[at] - after[at],
                .taps = kernel[at],
                .stride = stride[at],
                .dilation = dilation[at],
                .start = before[at] - reach,
                .kernel = kernel[at]};
    if (at > 0 && (inputs[at] == 0 || axes[at].outputs <= 0)) {
      fail(ErrorCode::shape_mismatch, "{}: axis {} of x {} leaves no outputs once the padding is cut off",
           check.operation(), at - geometry.place_of(0) + 2, x);
    }
  }
  return axes;
}

void run_convolution(const Checks& check, bool is_transposed, const ConstView& x, const PackedWeight& weight,
                     const View& y, const ConvolutionOptions& options, const Context& context) {
  const Trace trace(state_of(context), check.operation(), x, y);
  const PackedLayout& layout = weight.layout();
  if (trace) {
    trace.operand(weight.dtype(), weight.shape(), {layout.inputs, 1});
    trace.option("storage", name_of(weight.storage()));
  }
  if (layout.kernel.axes() > 0 && layout.kernel.is_transposed != is_transposed) {
    fail(ErrorCode::invalid_argument, "{}: the weight was packed for {}", check.operation(),
         is_transposed ? "convolution" : "convolution_transposed");
  }
  const Axes axes = axes_for(check, x.shape(), layout, options);
  check_images(check, x, y, ImageGeometry(check, x.shape()).shape_of_y(axes, layout.outputs));
  check_apart(check, weight, "y", y);
  if (options.residual) check.shape("the residual", options.residual, y.shape());
  check.same_or_apart("the residual", options.residual, "y", y);
  for (const auto& [name, vector] : {std::pair{"the scale", &options.scale}, {"the bias", &options.bias}}) {
    if (!*vector) continue;
    check.shape(name, *vector, {layout.outputs});
    check_activations(check, name, *vector, weight);
    check.apart(name, *vector, "y", y);
  }
  check_activation(check, options.activation);
  if (options.arithmetic == Arithmetic::bf16)
    fail(ErrorCode::unsupported, "{}: arithmetic is bf16 but must be full, int16 or int8", check.operation());
  if (options.arithmetic != Arithmetic::full) check_arithmetic(check, weight, options.arithmetic);

  const ContiguousBias scale(options.scale, context), bias(options.bias, context);
  const Panels panels = panels_of(weight);
  const convolving::Problem problem{
      .axes = axes,
      .x = image_of(check, "x", x),
      .y = image_of(check, "y", y),
      .residual = options.residual ? image_of(check, "the residual", options.residual) : convolving::Image{},
      .input_channels = x.shape()[1],
      .output_channels = layout.outputs,
      .groups = layout.kernel.groups,
      .weight = &panels,
      .arithmetic = options.arithmetic,
      .scale = static_cast<const float*>(scale.row(0)),
      .epilogue = {.bias = bias.row(0), .activation = options.activation}};
  (is_transposed ? convolving::convolve_transposed : convolving::convolve)(problem, state_of(context));
}

}  // namespace

void convolution(const ConstView& x, const PackedWeight& weight, const View& y,
                 const ConvolutionOptions& options, const Context& context) {
  run_convolution(Checks("convolution"), /*is_transposed=*/false, x, weight, y, options, context);
}

void convolution_transposed(const ConstView& x, const PackedWeight& weight, const View& y,
                            const ConvolutionOptions& options, const Context& context) {
  run_convolution(Checks("convolution_transposed"), /*is_transposed=*/true, x, weight, y, options, context);
}

Dims convolution_shape(const Dims& x, const PackedWeight& weight, const ConvolutionOptions& options) {
  const PackedLayout& layout = weight.layout();
  const Checks check(layout.kernel.is_transposed ? "convolution_transposed" : "convolution");
  const Axes axes = axes_for(check, x, layout, options);
  return ImageGeometry(check, x).shape_of_y(axes, layout.outputs);
}

}  // namespace oarlock
