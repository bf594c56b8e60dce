#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <ostream>
#include <string_view>
#include <vector>

#include "oarlock/oarlock.hpp"

namespace oarlock {
inline void PrintTo(Isa isa, std::ostream* out) { *out << name_of(isa); }
void PrintTo(const Dims& dims, std::ostream* out);
}  // namespace oarlock

namespace oarlock::test {

using Values = std::vector<double>;

/// The elements of a real view, in row-major order.
Values values_of(const ConstView& view);
/// Writes elements in row-major order. A single value fills the view.
void assign(const View& view, const Values& values);
Tensor tensor_of(DType dtype, const Dims& shape, const Values& values);

/// Uniform in [-1, 1).
Values random_values(std::int64_t count, unsigned seed);
/// Whole numbers in [low, high], whose sums are exact in any order.
Values random_integers(std::int64_t count, unsigned seed, int low = -4, int high = 4);
Tensor random_tensor(DType dtype, const Dims& shape, unsigned seed);

/// Equal shapes, types and bits, counting all NaNs alike.
::testing::AssertionResult same_bits(const ConstView& a, const ConstView& b);
/// Every element equals its expected value, or the single one given. NaN equals NaN.
::testing::AssertionResult holds(const ConstView& view, const Values& expected, double tolerance = 0);
/// `call` throws an `Error` with this code whose message contains `words`.
::testing::AssertionResult refuses(ErrorCode code, std::string_view words, const std::function<void()>& call);
/// Runs `body` in a forked child, which must return true within the time limit.
::testing::AssertionResult succeeds_in_child(const std::function<bool()>& body, int seconds = 300);

/// A row-major array that touches an inaccessible page, at its end or at its start.
class GuardedArray {
 public:
  enum Side { guard_after, guard_before };

  GuardedArray(DType dtype, const Dims& shape, Side side = guard_after);
  ~GuardedArray();
  GuardedArray(const GuardedArray&) = delete;
  GuardedArray& operator=(const GuardedArray&) = delete;

  const View& view() const { return view_; }
  operator const View&() const { return view_; }

 private:
  void* mapping_;
  std::size_t mapped_bytes_;
  View view_;
};

/// An array with a layout chosen by the seed: axes in any order, with gaps, and some reversed. The gaps hold
/// a marker, so that stray writes show.
class ScatteredArray {
 public:
  ScatteredArray(DType dtype, const Dims& shape, unsigned seed);

  const View& view() const { return view_; }
  operator const View&() const { return view_; }
  bool gaps_are_untouched() const;

 private:
  Tensor memory_;
  View view_;
};

/// A test that runs once for each instruction set that the CPU has.
class OnEachIsa : public ::testing::TestWithParam<Isa> {
 protected:
  static Context on(int threads) { return Context({.threads = threads, .isa = GetParam()}); }
  const Context context = on(1);
};

#define OARLOCK_TEST_ON_EACH_ISA(Suite)                                              \
  class Suite : public ::oarlock::test::OnEachIsa {};                                \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(::oarlock::cpu_info().isas), \
                           ::testing::PrintToStringParamName())

// References, written for plainness and computed in extended precision.

/// Results, and for each the sum of the magnitudes of its terms, which scales its rounding error.
struct Expected {
  Values values;
  Values scales;
};

/// alpha·a·b + beta·c for matrices.
Expected reference_product(const ConstView& a, const ConstView& b, const ConstView& c, double alpha = 1,
                           double beta = 0);
long double reference_activation(Activation activation, long double x);
/// Each element is within `epsilons` times its type's epsilon times its scale.
::testing::AssertionResult close_to(const ConstView& actual, const Expected& expected, double epsilons = 8);

}  // namespace oarlock::test
