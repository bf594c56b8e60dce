#include <cmath>
#include <limits>

#include "support/support.hpp"

namespace oarlock::test {
namespace {

template <class Half>
double value_of(int bits) {
  Half half{};
  half.bits = static_cast<std::uint16_t>(bits);
  return static_cast<float>(half);
}

template <class Half>
void expect_nearest_even_rounding(int infinity) {
  for (int bits = 0; bits + 1 < infinity; ++bits) {
    const double low = value_of<Half>(bits);
    const double middle = (low + value_of<Half>(bits + 1)) / 2;
    ASSERT_EQ(Half(low).bits, bits);
    ASSERT_EQ(Half(-low).bits, bits | 0x8000);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(middle, 0)).bits, bits);
    ASSERT_EQ(Half(std::nextafter(middle, 1e300)).bits, bits + 1);
  }
  EXPECT_EQ(Half(1e300).bits, infinity);
  EXPECT_EQ(Half(1e-300).bits, 0);
  EXPECT_EQ(value_of<Half>(infinity), std::numeric_limits<double>::infinity());
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(std::nan("")))));
}

TEST(Halves, RoundToNearestEvenAtEveryBoundary) {
  expect_nearest_even_rounding<Float16>(0x7C00);
  expect_nearest_even_rounding<BFloat16>(0x7F80);
}

TEST(Halves, HaveTheStandardEncodings) {
  EXPECT_EQ(value_of<Float16>(0x3C00), 1);
  EXPECT_EQ(value_of<Float16>(0x7BFF), 65504);
  EXPECT_EQ(value_of<Float16>(1), 0x1p-24);
  EXPECT_EQ(value_of<BFloat16>(0xC040), -3);
  EXPECT_EQ(Float16(65520.0).bits, 0x7C00);
}

TEST(DType, FollowsTheCppType) {
  EXPECT_EQ(dtype_of<const long long>, DType::i64);
  EXPECT_EQ(dtype_of<std::complex<float>>, DType::c64);
  EXPECT_EQ(size_of(DType::c128), 16);
  EXPECT_EQ(name_of(DType::bf16), "bf16");
}

}  // namespace
}  // namespace oarlock::test
