#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/arithmetic.hpp"

namespace oarlock::kernels {

/// A product of pivots that keeps its exponent apart, so that it cannot overflow or underflow on the way.
class PivotProduct {
 public:
  void multiply(double pivot) {
    const double product = fraction_ * pivot;
    if (std::abs(product) > 0x1p-900 && std::abs(product) < 0x1p900) [[likely]] {
      fraction_ = product;
    } else {
      fraction_ = without_exponent(fraction_) * without_exponent(pivot);
    }
  }

  double value() const {
    if (exponent_ == 0) return fraction_ + 0.0;
    return std::ldexp(fraction_, static_cast<int>(std::clamp<Index>(exponent_, -9999, 9999))) + 0.0;
  }
  double sign() const { return fraction_ > 0 ? 1 : fraction_ < 0 ? -1 : std::abs(fraction_); }
  double log_abs() const {
    return std::log(std::abs(fraction_)) + static_cast<double>(exponent_) * std::numbers::ln2;
  }

 private:
  double without_exponent(double x) {
    int exponent = 0;
    if (std::isfinite(x)) x = std::frexp(x, &exponent);
    exponent_ += exponent;
    return x;
  }

  double fraction_ = 1;
  Index exponent_ = 0;
};

}  // namespace oarlock::kernels
