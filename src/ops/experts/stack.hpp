#pragma once

#include "oarlock/experts.hpp"
#include "ops/experts/routing.hpp"
#include "product/job.hpp"

namespace oarlock {

/// The rows of an operand, in the order of a routing: one after another in `matrix`, or at `offsets` from its
/// start.
struct RoutedRows {
  Matrix matrix;
  const Index* offsets = nullptr;
};

/// One layer of all the experts.
class CheckedStack {
 public:
  /// Checks the weights and the bias, alone and against the call's output.
  CheckedStack(const Checks& check, const char* name, const WeightStack& weights, const ConstView& bias,
               Arithmetic arithmetic, const View& y, Isa isa, Arena& arena);

  const PackedWeight& first() const { return *weights_[0]; }
  Index outputs() const { return first().layout().outputs; }
  Index inputs() const { return first().layout().inputs; }

  /// Makes the weights of a routing's groups ready for the next two.
  void choose(const Routing& routing, Arena& arena);
  Product product(Index group, const RoutedRows& x, const RoutedRows& y,
                  Activation activation = Activation::none) const;
  Factor as_factor(Index group, const kernels::Gate& gate) const;

 private:
  const void* bias_of(Index group) const;

  WeightStack weights_;
  Arithmetic arithmetic_;
  Matrix bias_{};
  std::span<const Routing::Group> groups_;
  Panels* panels_ = nullptr;
};

}  // namespace oarlock
