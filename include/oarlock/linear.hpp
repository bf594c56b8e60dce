#pragma once

#include <cstdint>

#include "oarlock/activation.hpp"
#include "oarlock/context.hpp"
#include "oarlock/export.hpp"
#include "oarlock/packed.hpp"
#include "oarlock/products.hpp"
#include "oarlock/view.hpp"

namespace oarlock {

/// The precision of a layer's multiplications. The numbers are stable.
enum class Arithmetic : std::uint8_t {
  full,  ///< That of the activations.
  bf16,  ///< Activations are rounded to bf16. Needs bf16 storage.
  int8,  ///< Each row of activations is quantized to int8. Needs int8 storage with one scale for each output.
};

struct LinearOptions {
  ConstView bias = {};  ///< [outputs]; optional
  Activation activation = Activation::none;
  double alpha = 1;  ///< At 0, x and the weight are never read.
  double beta = 0;   ///< At 0, y is never read.
  Arithmetic arithmetic = Arithmetic::full;
};

/// y = activation(alpha·x·Wᵀ + beta·y + bias), for x [..., inputs] and y [..., outputs]. A row gets the same
/// bits whatever the other rows, the thread count and the CPU.
///
/// On int8 storage x may also be u8 or i8. y is then i32, the exact sums of the stored integers, and the
/// caller applies the scales.
OARLOCK_API void linear(const ConstView& x, const PackedWeight& weight, const View& y,
                        const LinearOptions& options = {}, const Context& context = {});

/// The backward pass on the same packed copy: dx = alpha·dy·W + beta·dx, for dy [..., outputs] and
/// dx [..., inputs].
OARLOCK_API void linear_transposed(const ConstView& dy, const PackedWeight& weight, const View& dx,
                                   const ProductOptions& options = {}, const Context& context = {});

}  // namespace oarlock
