#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "oarlock/activation.hpp"
#include "oarlock/context.hpp"
#include "oarlock/export.hpp"
#include "oarlock/packed.hpp"
#include "oarlock/products.hpp"
#include "oarlock/tensor.hpp"
#include "oarlock/view.hpp"

namespace oarlock {

struct LinearOptions {
  Held<ConstView> bias = {};  ///< [outputs]; optional
  Activation activation = Activation::none;
  double alpha = 1;  ///< At 0, x and the weight are never read.
  double beta = 0;   ///< At 0, y is never read.
  Arithmetic arithmetic = Arithmetic::full;
};

/// y = activation(alpha·x·Wᵀ + beta·y + bias), for x [..., inputs] and y [..., outputs]. A row gets the same
/// bits whatever the other rows, the thread count and the CPU. Where the weight's `dtype` is f32, each of x,
/// y and the bias may also be bf16 or f16: sums are f32, and y is rounded once.
///
/// An i32 y asks for the exact sums of the stored integers, to which the caller applies the scales. It needs
/// a u8 or i8 x, and int8 storage with one scale for each output. A sum that i32 cannot hold is an error.
OARLOCK_API void linear(const ConstView& x, const PackedWeight& weight, const View& y,
                        const LinearOptions& options = {}, const Context& context = {});

/// One of the layers of `multi_linear`.
struct LinearLayer {
  const PackedWeight* weight;
  View y;
  LinearOptions options = {};
};

/// Several layers on one x, such as attention's q, k and v, with the bits that `linear` gives each. It
/// prepares x once and wakes the threads once. For the CPU.
OARLOCK_API void multi_linear(const ConstView& x, std::span<const LinearLayer> layers,
                              const Context& context = {});

struct GatedOptions {
  Activation activation = Activation::silu;
  Arithmetic arithmetic = Arithmetic::full;
  Held<ConstView> gate_bias = {};  ///< [outputs]; optional
  Held<ConstView> up_bias = {};
  /// Takes the place of `silu`.
  std::optional<ClampedGate> clamp = {};
};

/// y = activation(x·Gᵀ + gate_bias) times (x·Uᵀ + up_bias), element by element. It prepares x once, wakes the
/// threads once, and never stores the two factors whole. For the CPU.
OARLOCK_API void gated_linear(const ConstView& x, const PackedWeight& gate, const PackedWeight& up,
                              const View& y, const GatedOptions& options = {}, const Context& context = {});

/// The backward pass on the same packed copy: dx = alpha·dy·W + beta·dx, for dy [..., outputs] and
/// dx [..., inputs].
OARLOCK_API void linear_transposed(const ConstView& dy, const PackedWeight& weight, const View& dx,
                                   const ProductOptions& options = {}, const Context& context = {});

}  // namespace oarlock
