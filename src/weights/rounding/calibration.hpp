#pragma once

#include <vector>

#include "core/checks.hpp"
#include "oarlock/context.hpp"
#include "oarlock/tensor.hpp"

namespace oarlock::rounding {

/// What XᵀX says about rounding a layer's weights. With XᵀX = UᵀU, the error of the layer's outputs is
/// ‖U·e‖ for weight errors e. U is triangular, so rounding from the last input to the first lets each cancel
/// what those after it left in its row of U·e. This is GPTQ's method, without its inverse.
struct Calibration {
  /// Refuses a matrix that is not [inputs, inputs], or that no activations could give.
  Calibration(const Checks& check, const ConstView& moments, Index inputs, const Context& context);

  /// For each input: its damped mean square, as a share of the largest.
  std::vector<float> importance;
  /// The inputs, least important first. The most important are rounded while others can still make up for
  /// them.
  std::vector<Index> order;
  /// U in that order, with each row divided by its diagonal.
  Tensor feedback;
};

}  // namespace oarlock::rounding
