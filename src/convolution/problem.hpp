#pragma once

#include <array>

#include "formats/panels.hpp"
#include "kernels/convolution/kernels.hpp"
#include "oarlock/view.hpp"

// A convolution or a pooling once it has been validated.

namespace oarlock::convolving {

using kernels::Axis;
using kernels::Range;

/// The batch, and three of space. Unused ones have a length of 1, and the last runs along a line.
inline constexpr int axis_count = 4;
inline constexpr int line_axis = axis_count - 1;
using Coordinates = std::array<Index, axis_count>;

inline Index product_of(const Coordinates& sizes) { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
inline Index dot(const Coordinates& a, const Coordinates& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
}

/// Calls `use(coordinates)` on each point of a box, along its lines.
template <class Use>
void for_each_point(const Coordinates& sizes, const Use& use) {
  for (Index n = 0; n < sizes[0]; ++n) {
    for (Index d = 0; d < sizes[1]; ++d) {
      for (Index h = 0; h < sizes[2]; ++h) {
        for (Index w = 0; w < sizes[3]; ++w) use(Coordinates{n, d, h, w});
      }
    }
  }
}

/// Pixels of channels. Strides are in elements. Whether it may be written depends on its role.
struct Image {
  void* data = nullptr;
  DType dtype = DType::f32;
  Coordinates strides = {};
  Index channel_stride = 1;

  Image from(const Coordinates& pixel, Index channel = 0) const {
    Image moved = *this;
    moved.data = advance(data, (dot(pixel, strides) + channel * channel_stride) * bytes_of(dtype));
    return moved;
  }
  bool is_channels_last_f32() const { return dtype == DType::f32 && channel_stride == 1; }
};

enum class Reduction : std::uint8_t { weighted, largest, average };

/// y = activation(residual + scale·reduction of x's patches + bias)
struct Problem {
  std::array<Axis, axis_count> axes;
  Image x;
  Image y;
  /// Its data may be null, or y's.
  Image residual = {};
  Index input_channels;
  Index output_channels;
  Index groups;
  Reduction reduction = Reduction::weighted;
  /// [output channels, the kernel's taps × a group's input channels]
  const Panels* weight = nullptr;
  Arithmetic arithmetic = Arithmetic::full;
  /// One for each output channel, or null.
  const float* scale = nullptr;
  kernels::Epilogue epilogue = {};

  Coordinates each(Index Axis::*field) const {
    return {axes[0].*field, axes[1].*field, axes[2].*field, axes[3].*field};
  }
  /// For estimates. Those of a pooling may overflow an integer.
  double taps() const {
    return static_cast<double>(axes[1].taps * axes[2].taps) * static_cast<double>(axes[3].taps);
  }
  Index group_inputs() const { return input_channels / groups; }
  Index group_outputs() const { return output_channels / groups; }
};

}  // namespace oarlock::convolving
