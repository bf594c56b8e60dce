#pragma once

#include <cmath>

#include "support/support.hpp"

// What every back end must compute, on small whole numbers so that most results are exact.

namespace oarlock::test {

struct ElementwiseCase {
  const char* name;
  void (*run)(const ConstView& a, const ConstView& b, const View& y, const Context& context);
  double (*expected)(double a, double b, double y);
  double tolerance = 0;
};

#define OARLOCK_CASE(call, value, ...)                                                                   \
  ElementwiseCase {                                                                                      \
#call, [](const ConstView& a, [[maybe_unused]] const ConstView& b, const View& y,                    \
              const Context& on) { call; }, [](double a, [[maybe_unused]] double b,                      \
                                               [[maybe_unused]] double y) { return value; }, __VA_ARGS__ \
  }

inline constexpr std::array elementwise_cases{
    OARLOCK_CASE(add(a, b, y, on), a + b, 0),
    OARLOCK_CASE(sub(a, b, y, on), a - b, 0),
    OARLOCK_CASE(mul(a, b, y, on), (a * b), 0),
    OARLOCK_CASE(div(a, b, y, on), a / b, 1e-6),
    OARLOCK_CASE(axpy(-0.5, a, y, on), y - a / 2, 0),
    OARLOCK_CASE(scale(3, a, y, on), 3 * a, 0),
    OARLOCK_CASE(square(a, y, on), (a * a), 0),
    OARLOCK_CASE(reciprocal(a, y, on), 1 / a, 1e-6),
    OARLOCK_CASE(pow(a, 1.5, y, on), std::pow(a, 1.5), 1e-5),
    OARLOCK_CASE(exp(a, y, on), std::exp(a), 1e-5),
    OARLOCK_CASE(erf(a, y, on), std::erf(a), 1e-6),
    OARLOCK_CASE(activate(Activation::tanh, a, y, on), std::tanh(a), 1e-6),
};

#undef OARLOCK_CASE

/// Fills the operands, then checks each elementwise operation and reduction. y may be a or b.
inline void expect_vector_operations(const View& a, const View& b, const View& y, const Context& context) {
  const Values a_values = random_integers(a.size(), 1, 1, 4);
  const Values b_values = random_integers(b.size(), 2, 1, 4);
  for (const ElementwiseCase& operation : elementwise_cases) {
    assign(y, {5});
    assign(a, a_values);
    assign(b, b_values);
    const Values first = values_of(a.broadcast_to(y.shape()));
    const Values second = values_of(b.broadcast_to(y.shape()));
    Values expected = values_of(y);
    for (std::size_t i = 0; i < expected.size(); ++i)
      expected[i] = operation.expected(first[i], second[i], expected[i]);
    operation.run(a, b, y, context);
    ASSERT_TRUE(holds(y, expected, operation.tolerance)) << operation.name;
  }

  assign(a, random_integers(a.size(), 3, -9, 9));
  if (b.data() != a.data()) assign(b, b_values);
  const ConstView x = a.broadcast_to(y.shape());
  const ConstView other = b.broadcast_to(y.shape());
  const Values first = values_of(x);
  const Values second = values_of(other);
  double products = 0;
  double magnitudes = 0;
  std::int64_t largest = -1;
  for (std::int64_t i = 0; i < x.size(); ++i) {
    products += first[i] * second[i];
    magnitudes += std::abs(first[i]);
    if (largest < 0 || std::abs(first[i]) > std::abs(first[largest])) largest = i;
  }
  EXPECT_EQ(dot(x, other, context), products);
  EXPECT_EQ(asum(x, context), magnitudes);
  EXPECT_EQ(iamax(x, context), largest);
}

/// The same on lengths around each vector width at a guard page, in place, with any strides and broadcast.
inline void expect_vector_operations(DType dtype, const Context& context) {
  for (const int length : {0, 1, 3, 7, 8, 15, 16, 17, 31, 64, 65, 100, 259, 600}) {
    SCOPED_TRACE(length);
    const GuardedArray a(dtype, {length});
    const GuardedArray b(dtype, {length}, GuardedArray::guard_before);
    const GuardedArray y(dtype, {length});
    expect_vector_operations(a, b, y, context);
    expect_vector_operations(a, b, a, context);
    expect_vector_operations(a, b, b, context);
  }
  for (unsigned seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    const Dims shape = seed < 6 ? Dims(2, 1 + seed * 7, 19) : Dims(2, 1, 1100);
    const ScatteredArray a(dtype, shape, seed);
    const ScatteredArray b(dtype, seed % 2 == 0 ? shape : Dims(shape[1], 1), seed + 10);
    const ScatteredArray y(dtype, shape, seed + 20);
    expect_vector_operations(a, b, y, context);
    expect_vector_operations(a, b, a, context);
    EXPECT_TRUE(a.gaps_are_untouched() && y.gaps_are_untouched());
  }
}

}  // namespace oarlock::test
