#pragma once

#include <array>
#include <span>

#include "kernels/convolution/axis.hpp"
#include "kernels/product/kernels.hpp"

// The kernels of convolution and pooling, whose operands are f32 with a pixel's channels side by side. Each
// gives c = activation(addend + scale·sums + bias). Strides are in bytes.

namespace oarlock::kernels {

struct PixelBlock : Block {
  /// It is laid out as c is, and may be c itself, or null.
  const void* addend = nullptr;
  /// One for each column, or null.
  const float* scale = nullptr;
};

/// Inputs that follow one another both in every patch and in the weight.
struct Run {
  /// The bytes from a patch's start to the first input, and to the scale of its pixel if it has one.
  Index offset;
  Index header;
  /// Where it begins in the block's depth.
  Index step;
  Index inputs;
};

/// Each row is one output pixel's patch of the input. The sums cover the runs in order.
struct PatchBlock : PixelBlock {
  /// From `a` to each row's patch, and from `c` to its pixel.
  const Index* patches;
  const Index* pixels;
  std::span<const Run> runs;
  /// Whether c has gaps between its rows, so that the CPU does not prefetch it unasked.
  bool has_scattered_pixels;
};

struct PatchScheme {
  const char* name = nullptr;
  void (*multiply)(const PatchBlock&) = nullptr;
};

/// For panels of f32.
OARLOCK_DECLARE_KERNELS(PatchScheme, patch_tiles)

/// For pixels that the product's scheme of that name has staged.
struct IntegerPatchSchemes {
  PatchScheme int16, one_scale;
};

OARLOCK_DECLARE_KERNELS(IntegerPatchSchemes, plain_integer_patches)
OARLOCK_DECLARE_KERNELS(IntegerPatchSchemes, fused_integer_patches)

/// An axis, with the strides of a from one output and one tap to the next, of b from tap to tap, and of c.
struct Sweep : Axis {
  Index a_output_stride;
  Index a_tap_stride;
  Index b_stride;
  Index c_stride;
};

/// Each column reads the channel of its number, and padding is skipped. `a` is where the first output's first
/// tap would be, and b begins at that tap.
struct ChannelBlock : PixelBlock {
  /// The last runs along a line.
  std::array<Sweep, 3> sweeps;
};

struct ChannelScheme {
  const char* name = nullptr;
  void (*reduce)(const ChannelBlock&) = nullptr;
};

struct ChannelSchemes {
  ChannelScheme depthwise, largest, average;
  /// Has the bits of `depthwise`, and loads each pixel once for all the taps along this line. Its `reduce` is
  /// null for axes that it does not suit.
  ChannelScheme (*sliding)(const Axis& planes, const Axis& line);
};

OARLOCK_DECLARE_KERNELS(ChannelSchemes, channel_schemes)

}  // namespace oarlock::kernels
