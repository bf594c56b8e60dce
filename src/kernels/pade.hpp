#pragma once

#include <array>
#include <cstddef>

// exp(a) is (even + odd) / (even - odd) for two polynomials in a, once a is small: see Al-Mohy and Higham,
// "A new scaling and squaring algorithm for the matrix exponential", 2009.

namespace oarlock::kernels {

template <class Real>
struct Pade {
  static constexpr std::size_t degree = sizeof(Real) == 4 ? 7 : 13;

  /// The size of a up to which the approximation is as good as rounding.
  static constexpr double reach = sizeof(Real) == 4 ? 3.9 : 4.25;

  /// The size of a is taken as ‖|a|⁸‖^(1/8). That bounds the powers in the error as the norm does, and is far
  /// smaller for a matrix with large elements on one side of the diagonal, which too much scaling would ruin.
  static constexpr int probed_power = 8;

  /// Of each power in the numerator, and 0 past the degree.
  static constexpr std::array<double, 14> coefficients = [] {
    std::array<double, 14> result{1};
    for (std::size_t k = 1; k <= degree; ++k)
      result[k] =
          result[k - 1] * static_cast<double>(degree + 1 - k) / static_cast<double>(k * (2 * degree + 1 - k));
    return result;
  }();
};

}  // namespace oarlock::kernels
