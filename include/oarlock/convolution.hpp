#pragma once

#include <cstdint>

#include "oarlock/linear.hpp"

// Convolution and pooling along one to three axes, for the CPU. Images are [batch, channels, ...] with any
// strides, in f32, bf16 or f16, and are fastest when a pixel's channels lie side by side. A pixel gets the
// same bits whatever the batch, the strides, the thread count and the CPU.
//
// An option that is `Dims` has a number for each axis, or one for them all.

namespace oarlock {

struct ConvolutionPackOptions {
  /// f32, bf16, f16, int16 or int8, or one of the two that ask. int8 has one scale for each output channel.
  Storage storage = Storage::as_given;
  /// The channels are cut into so many groups, each of which is convolved alone.
  std::int64_t groups = 1;
  /// Whether it is for `convolution_transposed`.
  bool transposed = false;
};

/// Packs `weight` as PyTorch stores it: [outputs, inputs / groups, ...], or [inputs, outputs / groups, ...]
/// if it is transposed. The result's layout records the kernel's shape and the groups.
OARLOCK_API PackedWeight pack_convolution(const ConstView& weight, const ConvolutionPackOptions& options = {},
                                          const Context& context = {});

/// The shape that a weight was packed from. `unpack` and `repack` take that, or the matrix that is stored.
OARLOCK_API Dims unpacked_shape(const PackedWeight& weight);

struct ConvolutionOptions {
  Held<ConstView> scale = {};  ///< [outputs], as from a batch norm; optional
  Held<ConstView> bias = {};   ///< [outputs]; optional
  Activation activation = Activation::none;
  /// full, int16 or int8. Groups of under 32 input channels, or not a multiple of 4, are never rounded.
  Arithmetic arithmetic = Arithmetic::full;
  Held<ConstView> residual = {};  ///< Of y's shape, and it may be y itself; optional
  Dims stride = {1};
  Dims dilation = {1};
  /// Zeros before the input, and after it unless `end_padding` is given. If transposed, it is cut from y.
  Dims padding = {0};
  Dims end_padding = {};
  /// Only if transposed: more outputs at the end of each axis.
  Dims output_padding = {0};
};

/// y = activation(scale·(x ⋆ W) + residual + bias). As in PyTorch, the kernel is not mirrored.
OARLOCK_API void convolution(const ConstView& x, const PackedWeight& weight, const View& y,
                             const ConvolutionOptions& options = {}, const Context& context = {});

/// Adds each pixel of x, times the kernel, to a patch of y. The rest is as in `convolution`.
OARLOCK_API void convolution_transposed(const ConstView& x, const PackedWeight& weight, const View& y,
                                        const ConvolutionOptions& options = {}, const Context& context = {});

/// The shape of y, for whichever of those two the weight is packed for.
OARLOCK_API Dims convolution_shape(const Dims& x, const PackedWeight& weight,
                                   const ConvolutionOptions& options = {});

struct PoolOptions {
  Dims kernel = {};
  Dims stride = {};  ///< By default the kernel's size.
  Dims dilation = {1};
  /// It is never the largest, and each side is shorter than the kernel's reach.
  Dims padding = {0};
  Dims end_padding = {};
  /// Adds a last window that hangs over the end, if one would begin before the end's padding.
  bool ceil_mode = false;
  /// Whether an average counts the padding, as zeros.
  bool counts_padding = true;
};

/// NaN is the largest.
OARLOCK_API void max_pool(const ConstView& x, const View& y, const PoolOptions& options,
                          const Context& context = {});
OARLOCK_API void average_pool(const ConstView& x, const View& y, const PoolOptions& options,
                              const Context& context = {});
OARLOCK_API Dims pool_shape(const Dims& x, const PoolOptions& options);

}  // namespace oarlock
