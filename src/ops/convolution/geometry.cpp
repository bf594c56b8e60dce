#include "ops/convolution/geometry.hpp"

#include <algorithm>

namespace oarlock {

using convolving::Axis;
using convolving::axis_count;
using convolving::Coordinates;

Coordinates ImageGeometry::numbers(const char* name, const Dims& given, Index least) const {
  if (given.size() != 1 && given.size() != axes_) {
    fail(ErrorCode::invalid_argument, "{}: {} is {} but must be one number, or one for each of the {} axes",
         check_.operation(), name, given, axes_);
  }
  constexpr Index most = (1 << 24) - 1;
  Coordinates all{least, least, least, least};
  for (int axis = 0; axis < axes_; ++axis) {
    const Index number = all[place_of(axis)] = given[given.size() == 1 ? 0 : axis];
    if (number < least || number > most) {
      fail(ErrorCode::invalid_argument, "{}: {} is {} but must be from {} to {}", check_.operation(), name,
           given, least, most);
    }
  }
  return all;
}

Coordinates ImageGeometry::inputs() const {
  constexpr Index longest = Index{1} << 38;  // So that it can be multiplied by any option.
  Coordinates lengths{x_[0], 1, 1, 1};
  for (int axis = 0; axis < axes_; ++axis) lengths[place_of(axis)] = x_[2 + axis];
  if (std::ranges::min(x_) < 0 || std::ranges::max(x_) > longest) {
    fail(ErrorCode::shape_mismatch, "{}: x has shape {}, but its sizes must be from 0 to {}",
         check_.operation(), x_, longest);
  }
  return lengths;
}

std::array<Axis, axis_count> ImageGeometry::sliding_axes(const Coordinates& kernel, const Coordinates& stride,
                                                         const Coordinates& dilation,
                                                         const Coordinates& before,
                                                         const Coordinates& after) const {
  const Coordinates lengths = inputs();
  std::array<Axis, axis_count> axes;
  for (int at = 0; at < axis_count; ++at) {
    Axis& axis = axes[at];
    axis = {.inputs = lengths[at],
            .taps = kernel[at],
            .stride = stride[at],
            .dilation = dilation[at],
            .start = -before[at],
            .kernel = kernel[at],
            .counted = {0, lengths[at]}};
    const Index padded = before[at] + lengths[at] + after[at];
    if (at > 0 && padded < axis.span(1)) {
      fail(ErrorCode::shape_mismatch,
           "{}: the kernel reaches over {} along axis {} of x {}, which has only {} with its padding",
           check_.operation(), axis.span(1), at - place_of(0) + 2, x_, padded);
    }
    axis.outputs = (padded - axis.span(1)) / stride[at] + 1;
  }
  return axes;
}

Dims ImageGeometry::shape_of_y(const std::array<Axis, axis_count>& axes, Index channels) const {
  Dims shape{x_[0], channels};
  for (int axis = 0; axis < axes_; ++axis) shape.push_back(axes[place_of(axis)].outputs);
  return shape;
}

convolving::Image image_of(const Checks& check, const char* name, const ConstView& view) {
  if (view.dtype() != DType::f32 && !is_half(view.dtype()))
    fail(ErrorCode::type_mismatch, "{}: {} is {} but must be f32, bf16 or f16", check.operation(), name,
         view.dtype());
  // The stride of an axis of length 1 means nothing.
  const auto stride = [&](int axis, Index otherwise) {
    return view.shape()[axis] > 1 ? view.strides()[axis] : otherwise;
  };
  convolving::Image image{.data = const_cast<void*>(view.data()),
                          .dtype = view.dtype(),
                          .strides = {stride(0, 0)},
                          .channel_stride = stride(1, 1)};
  for (int axis = 2; axis < view.rank(); ++axis)
    image.strides[axis_count - view.rank() + axis] = stride(axis, 0);
  return image;
}

void check_images(const Checks& check, const ConstView& x, const ConstView& y, const Dims& shape_of_y) {
  check.shape("y", y, shape_of_y);
  check.on_cpu(y.place());
  check.writable("y", y);
  check.apart("x", x, "y", y);
}

}  // namespace oarlock
