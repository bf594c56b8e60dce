#include <bit>
#include <cmath>
#include <complex>
#include <limits>

#include "support/support.hpp"

namespace oarlock::test {
namespace {

OARLOCK_TEST_ON_EACH_ISA(Copy);

constexpr std::array real_types{DType::f32, DType::f64, DType::bf16, DType::f16, DType::i8,  DType::u8,
                                DType::i16, DType::u16, DType::i32,  DType::u32, DType::i64, DType::u64};

TEST_P(Copy, FillsEveryTypeAndLayout) {
  for (const DType dtype : real_types) {
    for (const int length : {0, 1, 7, 64, 131}) {
      const GuardedArray plain(dtype, {length});
      const ScatteredArray scattered(dtype, {3, length}, length);
      fill(101, plain, context);
      fill(7.0, scattered, context);
      EXPECT_TRUE(holds(plain, {101}));
      EXPECT_TRUE(holds(scattered, {7}));
      EXPECT_TRUE(scattered.gaps_are_untouched());
    }
  }
  std::vector<std::complex<double>> complex(70001);
  fill(std::complex(1.0, -2.0), view(complex), on(3));
  EXPECT_EQ(complex, std::vector(70001, std::complex(1.0, -2.0)));
}

TEST(Fill, KeepsAllOfAnIntegerOrRefusesIt) {
  std::array<std::int64_t, 1> wide{};
  std::array<std::uint64_t, 1> unsigned_wide{};
  std::array<std::int8_t, 1> narrow{5};
  std::array<bool, 1> flag{};
  fill(INT64_MAX, view(wide));
  fill(UINT64_MAX, view(unsigned_wide));
  fill(true, view(flag));
  EXPECT_EQ(wide[0], INT64_MAX);
  EXPECT_EQ(unsigned_wide[0], UINT64_MAX);
  EXPECT_TRUE(flag[0]);
  for (const Scalar value : {Scalar(128), Scalar(-129), Scalar(0.5), Scalar(std::nan(""))}) {
    EXPECT_TRUE(
        refuses(ErrorCode::out_of_range, "i8, which cannot hold", [&] { fill(value, view(narrow)); }));
  }
  EXPECT_TRUE(refuses(ErrorCode::out_of_range, "cannot hold", [&] { fill(UINT64_MAX, view(wide)); }));
  EXPECT_TRUE(refuses(ErrorCode::out_of_range, "cannot hold", [&] { fill(0x1p63, view(wide)); }));
  EXPECT_TRUE(refuses(ErrorCode::out_of_range, "cannot hold", [&] { fill(-1, view(unsigned_wide)); }));
  EXPECT_TRUE(
      refuses(ErrorCode::type_mismatch, "complex", [&] { fill(std::complex(0.0, 1.0), view(narrow)); }));
  EXPECT_EQ(narrow[0], 5);
}

TEST_P(Copy, ConvertsBetweenAllRealTypes) {
  const Values values = random_integers(3 * 37, 1, 0, 127);
  for (const DType from : real_types) {
    for (const DType to : real_types) {
      const GuardedArray x(from, {3, 37});
      const GuardedArray y(to, {3, 37});
      const ScatteredArray scattered(to, {3, 37}, static_cast<unsigned>(from));
      assign(x, values);
      copy(x.view(), y, context);
      copy(x.view(), scattered, context);
      EXPECT_TRUE(holds(y, values));
      EXPECT_TRUE(holds(scattered, values));
      EXPECT_TRUE(scattered.gaps_are_untouched());
    }
  }
}

TEST_P(Copy, RoundsHalvesAsTheScalarTypesDo) {
  // Each upper half, with lower halves at and around the ties of both types.
  std::vector<float> values;
  for (std::uint32_t high = 0; high < 0x10000; high += 3) {
    for (const std::uint32_t low : {0x1U, 0x1000U, 0x3000U, 0x7fffU, 0x8000U, 0xffffU})
      values.push_back(std::bit_cast<float>(high << 16 | low));
  }
  const auto check = [&]<class Half>(std::vector<Half> actual) {
    std::vector<Half> expected;
    std::vector<float> widened = values;
    for (float& value : widened) value = static_cast<float>(expected.emplace_back(value));
    copy(view(values), view(actual), context);
    EXPECT_TRUE(same_bits(view(actual), view(expected)));
    std::vector<float> back(values.size());
    copy(view(actual), view(back), context);
    EXPECT_TRUE(same_bits(view(back), view(widened)));
  };
  check(std::vector<BFloat16>(values.size()));
  check(std::vector<Float16>(values.size()));
}

TEST_P(Copy, TransposesAndBroadcasts) {
  const Tensor x = random_tensor(DType::f32, {2, 331, 203}, 1);
  Tensor y(DType::f32, {2, 203, 331});
  copy(x.t(), y, on(3));
  EXPECT_TRUE(same_bits(x.t(), y));
  Tensor rows(DType::i32, {2, 4});
  copy(tensor_of(DType::f64, {4}, {-1.9, 1e99, std::nan(""), 2.5}), rows, context);
  EXPECT_TRUE(holds(rows, {-1, INT32_MAX, 0, 2, -1, INT32_MAX, 0, 2}));
}

TEST(CopyRefusals, NameTheCause) {
  Tensor square = Tensor::zeros(DType::f32, {2, 2});
  EXPECT_TRUE(refuses(ErrorCode::overlap, "y overlaps x", [&] { copy(square.t(), square); }));
  EXPECT_TRUE(refuses(ErrorCode::type_mismatch, "imaginary", [&] {
    copy(Tensor::zeros(DType::c64, {2, 2}), square);
  }));
  EXPECT_TRUE(
      refuses(ErrorCode::shape_mismatch, "[4]", [&] { copy(Tensor::zeros(DType::f32, {4}), square); }));
}

}  // namespace
}  // namespace oarlock::test
