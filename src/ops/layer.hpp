#pragma once

#include "core/checks.hpp"
#include "core/memory.hpp"
#include "kernels/product/gating.hpp"
#include "oarlock/linear.hpp"
#include "weights/weight.hpp"

// What the operations on dense layers share.

namespace oarlock {

void check_activation(const Checks& check, Activation activation);
void check_arithmetic(const Checks& check, const PackedWeight& weight, Arithmetic arithmetic);
/// An operand of a layer has the type of its weight's sums, or one that is widened to it.
void check_activations(const Checks& check, const char* name, const ConstView& view,
                       const PackedWeight& weight);
kernels::Gate checked_gate(const Checks& check, Activation activation,
                           const std::optional<ClampedGate>& clamp);

/// Checks all the arguments of a dense layer but the shape of its bias.
void check_layer(const Checks& check, const ConstView& x, const PackedWeight& weight, const ConstView& y,
                 const LinearOptions& options);

/// A bias [outputs] or [count, outputs] with contiguous rows of the sums' type, copied only if they were not.
class ContiguousBias {
 public:
  ContiguousBias(const ConstView& bias, const Context& context)
      : copy_(needs_copy(bias) && bias.place().is_cpu() ? bias.size() * bytes_of(type_of_copy(bias)) : 0),
        data_(bias.data()),
        row_bytes_(bias.rank() == 2 && bias.shape()[0] > 1 ? bias.strides()[0] * bytes_of(bias.dtype()) : 0) {
    if (needs_copy(bias)) make_copy(bias, context);
  }

  /// Null if there is no bias.
  const void* row(Index index) const { return advance(data_, index * row_bytes_); }

 private:
  static bool needs_copy(const ConstView& bias) {
    return (!bias.is_contiguous() && bias.stride(-1) != 1) || (is_half(bias.dtype()) && bias.size() > 0);
  }
  static DType type_of_copy(const ConstView& bias) {
    return is_half(bias.dtype()) ? DType::f32 : bias.dtype();
  }
  void make_copy(const ConstView& bias, const Context& context);

  Scratch copy_;
  std::shared_ptr<void> device_copy_;
  const void* data_;
  Index row_bytes_;
};

}  // namespace oarlock
