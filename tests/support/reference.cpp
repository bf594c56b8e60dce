#include <cmath>
#include <numbers>

#include "core/text.hpp"
#include "support/support.hpp"

namespace oarlock::test {

Expected reference_product(const ConstView& a, const ConstView& b, const ConstView& c, double alpha,
                           double beta) {
  const Values left = values_of(a);
  const Values right = values_of(b.t());
  const auto n = static_cast<std::size_t>(b.shape(1));
  const auto k = static_cast<std::size_t>(a.shape(1));
  Expected expected{values_of(c), Values(static_cast<std::size_t>(c.size()))};
  for (std::size_t out = 0; out < expected.values.size(); ++out) {
    long double sum = 0;
    double scale = 0;
    for (std::size_t i = 0; i < k; ++i) {
      sum += static_cast<long double>(left[out / n * k + i]) * right[out % n * k + i];
      scale += std::abs(left[out / n * k + i] * right[out % n * k + i]);
    }
    const double old = beta == 0 ? 0 : beta * expected.values[out];
    expected.values[out] = static_cast<double>(alpha * sum + old);
    expected.scales[out] = std::abs(alpha) * scale + std::abs(old);
  }
  return expected;
}

long double reference_activation(Activation activation, long double x) {
  const auto sigmoid = [](long double t) { return 1 / (1 + std::exp(-t)); };
  switch (activation) {
    case Activation::none: return x;
    case Activation::relu: return x < 0 ? 0 : x;
    case Activation::gelu: return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<long double>);
    case Activation::gelu_tanh:
      return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi_v<long double>) * (x + 0.044715L * x * x * x));
    case Activation::silu: return x * sigmoid(x);
    case Activation::tanh: return std::tanh(x);
    case Activation::relu6: return std::clamp(x, 0.0L, 6.0L);
    case Activation::hardswish: return x * std::clamp(x + 3, 0.0L, 6.0L) / 6;
    case Activation::sigmoid: break;
  }
  return sigmoid(x);
}

::testing::AssertionResult close_to(const ConstView& actual, const Expected& expected, double epsilons) {
  const double epsilon = actual.dtype() == DType::f64 ? 0x1p-52 : 0x1p-23;
  const Values values = values_of(actual);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (std::abs(values[i] - expected.values[i]) <= epsilons * epsilon * expected.scales[i]) continue;
    return ::testing::AssertionFailure()
           << text("element {} of {} is {}, not {}", i, actual.shape(), values[i], expected.values[i]);
  }
  return ::testing::AssertionSuccess();
}

}  // namespace oarlock::test
