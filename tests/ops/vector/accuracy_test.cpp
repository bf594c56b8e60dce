// The errors that docs/vectors.md states, against the C library in long double.

#include <cmath>
#include <limits>
#include <random>

#include "support/support.hpp"

namespace oarlock::test {
namespace {

OARLOCK_TEST_ON_EACH_ISA(Accuracy);

constexpr double infinity = std::numeric_limits<double>::infinity();
const Values special{0.0,      -0.0,      1,         -1,   infinity, -infinity, std::nan(""),
                     0x1p-149, -0x1p-149, 0x1p-1074, 3e38, -3e38,    1.7e308,   -1.7e308};

using Operation = std::function<void(const ConstView&, const View&, const Context&)>;
using Reference = std::function<long double(long double)>;

/// Half spread evenly over [low, high], and half over every exponent.
Values samples(double low, double high) {
  std::mt19937 random(1);
  std::uniform_real_distribution<double> even(low, high);
  Values values;
  while (values.size() < 16000) {
    values.push_back(even(random));
    values.push_back(std::clamp(
        std::ldexp(even(random), -static_cast<int>(random() % (random() % 2 == 0 ? 12 : 1100))), low, high));
  }
  return values;
}

double error_in_ulps(DType dtype, double actual, long double exact) {
  const bool is_f32 = dtype == DType::f32;
  const double rounded = is_f32 ? static_cast<float>(exact) : static_cast<double>(exact);
  if (std::isnan(rounded) || std::isnan(actual))
    return std::isnan(rounded) == std::isnan(actual) ? 0 : infinity;
  if (std::isinf(rounded)) return actual == rounded ? 0 : infinity;
  const int exponent = std::max(std::ilogb(exact), is_f32 ? -126 : -1022);
  return static_cast<double>(std::ldexp(std::abs(actual - exact), (is_f32 ? 23 : 52) - exponent));
}

/// Also checks that the portable kernel gives the same bits.
void expect_within(double ulps, DType dtype, const Values& inputs, const Operation& operation,
                   const Reference& reference, const Context& context, bool checks_sign = false) {
  const Tensor x = tensor_of(dtype, {inputs.size()}, inputs);
  Tensor y(dtype, x.shape());
  Tensor portable(dtype, x.shape());
  operation(x, y, context);
  operation(x, portable, Context({.isa = Isa::portable}));
  EXPECT_TRUE(same_bits(y, portable));
  const Values arguments = values_of(x);
  const Values results = values_of(y);
  double worst = 0;
  double where = 0;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const long double exact = reference(arguments[i]);
    const bool has_wrong_sign =
        checks_sign && !std::isnan(exact) && std::signbit(exact) != std::signbit(results[i]);
    const double error = has_wrong_sign ? infinity : error_in_ulps(dtype, results[i], exact);
    if (error > worst) where = arguments[i];
    worst = std::max(worst, error);
  }
  EXPECT_LE(worst, ulps) << name_of(dtype) << " at " << where;
}

Operation activation_of(Activation activation) {
  return
      [=](const ConstView& x, const View& y, const Context& context) { activate(activation, x, y, context); };
}

TEST_P(Accuracy, ExpErfAndTanh) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const double reach = dtype == DType::f32 ? 110 : 750;
    for (const Values& inputs : {samples(-reach, reach), samples(-7, 7), special}) {
      expect_within(1.5, dtype, inputs, oarlock::exp, expl, context, true);
      expect_within(2, dtype, inputs, oarlock::erf, erfl, context, true);
      expect_within(3, dtype, inputs, activation_of(Activation::tanh), tanhl, context, true);
    }
  }
}

TEST_P(Accuracy, Activations) {
  struct Case {
    Activation activation;
    double f32_from;
    double f64_from;
    double ulps;
  };
  for (const Case& row : {Case{Activation::none, -99, -99, 0}, Case{Activation::relu, -99, -99, 0},
                          Case{Activation::relu6, -9, -9, 0}, Case{Activation::hardswish, -5, -5, 3},
                          Case{Activation::sigmoid, -110, -750, 3}, Case{Activation::silu, -87, -708, 4},
                          Case{Activation::gelu, -12.8, -37.4, 8}, Case{Activation::gelu_tanh, -2, -2, 12}}) {
    SCOPED_TRACE(static_cast<int>(row.activation));
    const Reference reference = [&](long double x) { return reference_activation(row.activation, x); };
    for (const DType dtype : {DType::f32, DType::f64}) {
      expect_within(row.ulps, dtype, samples(dtype == DType::f32 ? row.f32_from : row.f64_from, 20),
                    activation_of(row.activation), reference, context);
    }
  }
}

TEST_P(Accuracy, GatedActivationsInTheFarTail) {
  for (const Activation activation :
       {Activation::gelu, Activation::gelu_tanh, Activation::silu, Activation::hardswish}) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      Tensor x = tensor_of(dtype, {6}, {-infinity, infinity, std::nan(""), -3e38, 0x1p127, 0});
      activate(activation, x, x, context);
      EXPECT_TRUE(holds(x, {0, infinity, std::nan(""), 0, 0x1p127, 0}));

      x = tensor_of(dtype, {16000}, samples(-120, -2));
      Values expected = values_of(x);
      for (double& value : expected) value = static_cast<double>(reference_activation(activation, value));
      activate(activation, x, x, context);
      EXPECT_TRUE(holds(x, expected, dtype == DType::f32 ? 0x1p-23 : 0x1p-52));
    }
  }
}

void expect_pow_within(double ulps, DType dtype, const Values& inputs, double exponent,
                       const Context& context) {
  SCOPED_TRACE(exponent);
  const long double rounded = dtype == DType::f32 ? static_cast<float>(exponent) : exponent;
  expect_within(
      ulps, dtype, inputs,
      [=](const ConstView& x, const View& y, const Context& on) { pow(x, exponent, y, on); },
      [=](long double x) { return powl(x, rounded); }, context, true);
}

TEST_P(Accuracy, Pow) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const double exponent : {3.0, -0.5, 0.75, -17.3})
      expect_pow_within(1.5, dtype, samples(-5, 100), exponent, context);
    // The largest results from bases near 1 magnify the logarithm's error most.
    expect_pow_within(1.5, dtype, samples(0.7, 1.42), dtype == DType::f32 ? 250.5 : 2000.5, context);
    for (const double exponent : {0.0, 1.0, 2.0, -1.0, 0.5, -0.5, 3.0, -3.0, 4.0, -4.0, 1e30, -1e300, 1e-40,
                                  infinity, -infinity, std::nan("")}) {
      expect_pow_within(1.5, dtype, special, exponent, context);
      expect_pow_within(1.5, dtype, {0.5, -0.5, 2, -2}, exponent, context);
    }
  }
}

}  // namespace
}  // namespace oarlock::test
