#pragma once

#include <cstdint>

#include "oarlock/context.hpp"
#include "oarlock/export.hpp"
#include "oarlock/tensor.hpp"
#include "oarlock/view.hpp"

// Operations along one axis, for the CPU. Operands are all f64, or each f32, bf16 or f16, which are computed
// in f32. An output of an input's shape may be that input. A row gets the same bits whatever the other rows,
// the strides, the thread count and the CPU.

namespace oarlock {

struct NormOptions {
  double eps = 1e-5;
  /// Added to x first. It broadcasts to x's shape.
  Held<ConstView> residual = {};
  /// Receives x + residual.
  Held<View> sum = {};
};

/// y = x / sqrt(mean(x²) + eps)·weight, along the last axis. `weight` may be left out.
OARLOCK_API void rms_norm(const ConstView& x, const ConstView& weight, const View& y,
                          const NormOptions& options = {}, const Context& context = {});

/// y = (x - mean) / sqrt(variance + eps)·weight + bias, along the last axis. Either may be left out.
OARLOCK_API void layer_norm(const ConstView& x, const ConstView& weight, const ConstView& bias, const View& y,
                            const NormOptions& options = {}, const Context& context = {});

/// A row that is all -∞ gives zeros, or -∞ for the logarithm. One with +∞ or NaN gives NaN.
OARLOCK_API void softmax(const ConstView& x, const View& y, int axis = -1, const Context& context = {});
OARLOCK_API void log_softmax(const ConstView& x, const View& y, int axis = -1, const Context& context = {});

/// These three drop the axis. NaN counts as the largest, and `argmax` writes the first position, as i64.
OARLOCK_API void sum(const ConstView& x, const View& y, int axis = -1, const Context& context = {});
OARLOCK_API void max(const ConstView& x, const View& y, int axis = -1, const Context& context = {});
OARLOCK_API void argmax(const ConstView& x, const View& y, int axis = -1, const Context& context = {});

/// The largest along the last axis, in falling order, and their positions as i64. Both outputs are [..., k].
/// NaN counts as the largest, and of equals the first comes first.
OARLOCK_API void top_k(const ConstView& x, const View& values, const View& indices,
                       const Context& context = {});

struct RopeOptions {
  /// [pairs], f32 or f64, in radians for each position. Elements past 2·pairs pass through unchanged.
  Held<ConstView> frequencies = {};
  /// Without `frequencies`, pair i of a head of size d has base^(-2i / d).
  double base = 10000;
  /// Whether a pair is two neighbours, as in GGUF's Llama. Otherwise its elements are `pairs` apart.
  bool interleaved = false;
};

/// Rotary embedding: turns each pair of x [..., head_size] by position·frequency. `positions` is i64 or i32,
/// lies within ±2³², and broadcasts to x's other axes.
OARLOCK_API void rope(const ConstView& x, const ConstView& positions, const View& y,
                      const RopeOptions& options = {}, const Context& context = {});

}  // namespace oarlock
