#pragma once

#include "convolution/problem.hpp"
#include "core/checks.hpp"

// From the shapes and options that users give to a problem's axes and images.

namespace oarlock {

/// Reads the options of a call on images of this shape, which has one to three axes of space.
class ImageGeometry {
 public:
  ImageGeometry(const Checks& check, const Dims& x) : check_(check), x_(x), axes_(x.size() - 2) {}

  /// Where an axis of space is among a problem's.
  int place_of(int axis) const { return convolving::axis_count - axes_ + axis; }

  /// An option's number for each of a problem's axes: `least` for those that are not of space.
  convolving::Coordinates numbers(const char* name, const Dims& given, Index least) const;

  /// The axes of a kernel that slides over the padded input, which it must fit.
  std::array<convolving::Axis, convolving::axis_count> sliding_axes(
      const convolving::Coordinates& kernel, const convolving::Coordinates& stride,
      const convolving::Coordinates& dilation, const convolving::Coordinates& before,
      const convolving::Coordinates& after) const;

  /// x's length along each of a problem's axes.
  convolving::Coordinates inputs() const;

  Dims shape_of_y(const std::array<convolving::Axis, convolving::axis_count>& axes, Index channels) const;

 private:
  const Checks& check_;
  const Dims& x_;
  int axes_;
};

/// Checks an operand's type, and gives its pixels. It is [batch, channels, ...].
convolving::Image image_of(const Checks& check, const char* name, const ConstView& view);

/// y has this shape and may be written, and x is apart from it, on the CPU.
void check_images(const Checks& check, const ConstView& x, const ConstView& y, const Dims& shape_of_y);

}  // namespace oarlock
