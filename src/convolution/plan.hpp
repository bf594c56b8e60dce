#pragma once

#include <string>

#include "convolution/problem.hpp"
#include "core/machine.hpp"
#include "kernels/convolution/kernels.hpp"

// The outputs are cut into boxes of pixels and slices of channels. The inputs that one box reads are its
// window. Every patch lies alike in a window, whether that is in x or in scratch.

namespace oarlock::convolving {

/// A pixel in a window has its channels in blocks, each after a header. In f32 it is one bare block.
struct PixelLayout {
  Index block = 0;
  Index block_bytes = 0;
  Index header_bytes = 0;
  Index input_bytes = sizeof(float);
};

/// What sets the order of the sums, and how pixels and weights reach the kernel.
struct Method {
  /// One of these is set: the second where each output channel reads only the input channel of its number.
  kernels::PatchScheme by_patch = {};
  kernels::ChannelScheme by_channel = {};
  /// Quantizes a block of each pixel. Without one they are f32.
  kernels::Stager stager = {};
  PixelLayout pixel = {};
  Index depth_block = 0;
  /// The product's scheme whose `unpack` decodes a narrow weight, or null.
  const kernels::Scheme* decoder = nullptr;
  /// Whether a window, and a box's sums, go through scratch.
  bool stages_x = false;
  bool stages_y = false;
  /// If not, the window holds zeros for it.
  bool skips_padding = false;

  bool is_by_channel() const { return by_channel.reduce != nullptr; }
};

/// How a window lies in memory. Strides are in bytes.
struct WindowLayout {
  /// Along an axis on which the outputs would skip most inputs, each tap has a copy of just those that it
  /// reads.
  std::array<bool, axis_count> is_by_tap = {};
  Coordinates strides = {};
  /// From one output's patch to the next, and from one tap to the next.
  Coordinates output_strides = {};
  Coordinates tap_strides = {};
  Index bytes = 0;
};

struct Plan {
  Method method;
  /// The largest box, and how many there are along each axis.
  Coordinates box = {};
  Coordinates boxes = {};
  /// For each group, or for all the channels if each is alone.
  Index slices = 1;
  WindowLayout window = {};
  Index column_block = 0;
  bool prefetches_weights = false;
  int threads = 1;
  /// Each thread begins on so many neighbouring parts of the work, and may then help another.
  Index parts_each = 1;
};

/// For a problem that has outputs. Only its method affects the bits, and threads never affect that.
Plan plan_for(const Problem& problem, const Machine& machine, int threads);

Method choose_method(const Problem& problem, const Machine& machine);

/// The work is dealt out in units, each a slice of a box.
Index count_units(const Problem& problem, const Plan& plan);

/// The same problem, with axes that only count pixels joined where the operands allow.
Problem with_axes_joined(Problem problem);

/// One line, for the trace.
std::string describe(const Plan& plan);

}  // namespace oarlock::convolving
