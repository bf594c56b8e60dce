#include "convolution/convolve.hpp"
#include "oarlock/convolution.hpp"
#include "ops/convolution/geometry.hpp"
#include "trace/trace.hpp"

namespace oarlock {
namespace {

auto pooled_axes(const Checks& check, const Dims& x, const PoolOptions& options) {
  if (x.size() < 3 || x.size() > 5) {
    fail(ErrorCode::shape_mismatch,
         "{}: x has shape {} but must have the batch, the channels and one to three axes", check.operation(),
         x);
  }
  const ImageGeometry geometry(check, x);
  const auto kernel = geometry.numbers("kernel", options.kernel, 1);
  const auto stride = options.stride.size() == 0 ? kernel : geometry.numbers("stride", options.stride, 1);
  const auto before = geometry.numbers("padding", options.padding, 0);
  const auto after =
      options.end_padding.size() == 0 ? before : geometry.numbers("end_padding", options.end_padding, 0);
  auto reached = after;
  for (int at = 1; options.ceil_mode && at < convolving::axis_count; ++at) reached[at] += stride[at] - 1;
  auto axes = geometry.sliding_axes(kernel, stride, geometry.numbers("dilation", options.dilation, 1), before,
                                    reached);
  for (int at = 1; at < convolving::axis_count; ++at) {
    convolving::Axis& axis = axes[at];
    if (axis.inputs == 0 || std::max(before[at], after[at]) >= axis.span(1)) {
      fail(ErrorCode::invalid_argument, "{}: a window would hold only padding, along axis {} of x {}",
           check.operation(), at - geometry.place_of(0) + 2, x);
    }
    axis.outputs = std::min(axis.outputs, ceil_div(before[at] + axis.inputs, axis.stride));
    if (options.counts_padding) axis.counted = {-before[at], axis.inputs + after[at]};
  }
  return axes;
}

void pool(const Checks& check, convolving::Reduction reduction, const ConstView& x, const View& y,
          const PoolOptions& options, const Context& context) {
  const Trace trace(state_of(context), check.operation(), x, y);
  const auto axes = pooled_axes(check, x.shape(), options);
  const Index channels = x.shape()[1];
  check_images(check, x, y, ImageGeometry(check, x.shape()).shape_of_y(axes, channels));
  convolving::convolve({.axes = axes,
                        .x = image_of(check, "x", x),
                        .y = image_of(check, "y", y),
                        .input_channels = channels,
                        .output_channels = channels,
                        .groups = channels,
                        .reduction = reduction},
                       state_of(context));
}

}  // namespace

void max_pool(const ConstView& x, const View& y, const PoolOptions& options, const Context& context) {
  pool(Checks("max_pool"), convolving::Reduction::largest, x, y, options, context);
}

void average_pool(const ConstView& x, const View& y, const PoolOptions& options, const Context& context) {
  pool(Checks("average_pool"), convolving::Reduction::average, x, y, options, context);
}

Dims pool_shape(const Dims& x, const PoolOptions& options) {
  constexpr Checks check("pool");
  const auto axes = pooled_axes(check, x, options);
  return ImageGeometry(check, x).shape_of_y(axes, x[1]);
}

}  // namespace oarlock
