#pragma once

#include <array>
#include <optional>

#include "core/arithmetic.hpp"
#include "kernels/dispatch.hpp"
#include "oarlock/activation.hpp"
#include "oarlock/dtype.hpp"

// What gated layers and experts do with the results of their products.

namespace oarlock::kernels {

struct Gate {
  Activation activation = Activation::none;
  std::optional<ClampedGate> clamp = {};
};

struct GatingKernels {
  /// y = gate(g, u), where y may be g. With no u, each of g's elements is followed by its own.
  void (*gate)(const Gate& gate, const void* g, const void* u, void* y, Index count);
  /// y = the sum of each row times its weight, in order and with no fused operation. There is at least one.
  void (*add_weighted)(const void* const* rows, const void* weights, Index terms, void* y, Index count);
};

/// For f32, then f64.
using GatingTable = std::array<GatingKernels, 2>;
OARLOCK_DECLARE_KERNELS(GatingTable, gating_table)

inline const GatingKernels& gating_kernels(Isa isa, DType sums) {
  return gating_table(isa)[sums == DType::f64 ? 1 : 0];
}

}  // namespace oarlock::kernels
