#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

#include "core/arithmetic.hpp"

namespace oarlock::kernels {

/// A product of pivots that keeps its exponent apart, so that it cannot overflow or underflow on the way.
/// `Number` is `double` or `std::complex<double>`.
template <class Number>
class PivotProduct {
 public:
  void multiply(Number pivot) {
    const Number product = times(fraction_, pivot);
    if (size_of(product) > 0x1p-900 && size_of(product) < 0x1p900) [[likely]] {
      fraction_ = product;
    } else {
      fraction_ = times(without_exponent(fraction_), without_exponent(pivot));
    }
  }

  Number value() const {
    if (exponent_ == 0) return fraction_ + Number{};
    return scaled(fraction_, static_cast<int>(std::clamp<Index>(exponent_, -9999, 9999))) + Number{};
  }
  Number sign() const { return fraction_ == Number{} ? Number{} : direction_of(fraction_); }
  double log_abs() const {
    return std::log(std::abs(fraction_)) + static_cast<double>(exponent_) * std::numbers::ln2;
  }

 private:
  using Complex = std::complex<double>;

  static double times(double a, double b) { return a * b; }
  static Complex times(Complex a, Complex b) {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  }
  static double size_of(double x) { return std::abs(x); }
  static double size_of(Complex x) { return std::max(std::abs(x.real()), std::abs(x.imag())); }
  static double scaled(double x, int exponent) { return std::ldexp(x, exponent); }
  static Complex scaled(Complex x, int exponent) {
    return {std::ldexp(x.real(), exponent), std::ldexp(x.imag(), exponent)};
  }
  static double direction_of(double x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
  static Complex direction_of(Complex x) { return x / std::abs(x); }

  Number without_exponent(Number x) {
    int exponent = 0;
    if (std::isfinite(size_of(x))) std::frexp(size_of(x), &exponent);
    exponent_ += exponent;
    return scaled(x, -exponent);
  }

  Number fraction_ = 1;
  Index exponent_ = 0;
};

}  // namespace oarlock::kernels
