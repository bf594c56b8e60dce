#include <cmath>
#include <random>

#include "support/support.hpp"
#include "support/weights.hpp"

namespace oarlock::test {
namespace {

using Index = std::int64_t;

constexpr std::array narrow_options{PackOptions{Storage::bf16},     PackOptions{Storage::f16},
                                    PackOptions{Storage::int8, -1}, PackOptions{Storage::int4},
                                    PackOptions{Storage::int8, 24}, PackOptions{Storage::int4, 1024}};

/// The weight multiplies, both ways, as the f32 weight of its values does.
void expect_same_as_f32(const PackedWeight& narrow, const ConstView& values, const Context& context) {
  const Index n = values.shape(0), k = values.shape(1);
  const PackedWeight wide = pack(values);
  const Tensor bias = random_tensor(DType::f32, {n}, 2);
  for (const Index m : {1, 2, 3, 4, 7, 13, 30}) {
    const GuardedArray x(DType::f32, {m, k}), y(DType::f32, {m, n});
    assign(x, random_values(m * k, 3));
    Tensor expected = random_tensor(DType::f32, {m, n}, 4);
    copy(expected, y);
    const LinearOptions options{bias, m % 2 == 0 ? Activation::none : Activation::gelu, 0.5,
                                m == 7 ? 2.0 : 0};
    linear(x, narrow, y, options, context);
    linear(x, wide, expected, options);
    ASSERT_TRUE(same_bits(y, expected)) << name_of(narrow.storage()) << " " << m << "x" << n << "x" << k;
    if (m != 2 && m != 30) continue;
    const Expected backward = reference_product(y, values, x);
    linear_transposed(y, narrow, x, {}, context);
    ASSERT_TRUE(close_to(x, backward));
  }
}

OARLOCK_TEST_ON_EACH_ISA(Narrow);

TEST_P(Narrow, GivesTheBitsOfF32WeightsOfTheSameValues) {
  for (const PackOptions& options : narrow_options) {
    for (const auto& [n, k] : {std::pair{1, 1}, {17, 7}, {64, 64}, {83, 40}, {70, 1029}, {33, 1096}}) {
      const Tensor weight = random_tensor(DType::f32, {n, k}, 1);
      const PackedWeight packed = pack(weight, options, context);
      EXPECT_TRUE(std::ranges::equal(packed.bytes(), pack(Tensor::copy_of(weight.t()).t(), options).bytes()));
      expect_same_as_f32(packed, unpacked(packed, context), on(2));
    }
  }
}

TEST_P(Narrow, KeepsWeightsThatAreAlreadyQuantized) {
  struct Scheme {
    Storage storage;
    DType dtype;
    int low, high;
    Index group;
    int lowest_zero, highest_zero;
  };
  // GGUF's Q8_0 and Q4_0, then GPTQ in 4 and 8 bits. GPTQ's zero points reach 16.
  for (const Scheme& scheme : {Scheme{Storage::int8, DType::i8, -128, 127, 32, 0, 0},
                               {Storage::int4, DType::u8, 0, 15, 32, 8, 8},
                               {Storage::int4, DType::u8, 0, 15, 128, 1, 16},
                               {Storage::int8, DType::u8, 0, 255, 128, 0, 255}}) {
    const Index n = 67, k = 640, groups = k / scheme.group;
    const Values whole = random_integers(n * k, 1, scheme.low, scheme.high);
    const Values zeros = random_integers(n * groups, 2, scheme.lowest_zero, scheme.highest_zero);
    const Tensor scales = random_tensor(DType::f16, {n, groups}, 3);
    Values expected = whole;
    const Values scale_values = values_of(scales);
    for (Index i = 0; i < n * k; ++i)
      expected[i] = (whole[i] - zeros[i / scheme.group]) * scale_values[i / scheme.group];

    const PackedWeight packed = pack_quantized(
        {tensor_of(scheme.dtype, {n, k}, whole), scales, tensor_of(scheme.dtype, {n, groups}, zeros)},
        {scheme.storage, scheme.group}, context);
    EXPECT_EQ(packed.layout().has_zero_points, scheme.lowest_zero != scheme.highest_zero);
    const Tensor values = unpacked(packed, context);
    ASSERT_TRUE(holds(values, expected));
    expect_same_as_f32(packed, values, context);
  }
  EXPECT_TRUE(refuses(ErrorCode::out_of_range, "values[0, 1] is 8", [&] {
    pack_quantized({tensor_of(DType::i8, {1, 2}, {7, 8}), tensor_of(DType::f32, {1, 1}, {1})},
                   {Storage::int4});
  }));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "search_scales", [&] {
    pack_quantized({tensor_of(DType::i8, {1, 2}, {7, 1}), tensor_of(DType::f32, {1, 1}, {1})},
                   {.storage = Storage::int4, .search_scales = true});
  }));
}

TEST_P(Narrow, Bf16ArithmeticRoundsTheActivationsAndNothingElse) {
  for (const auto& [n, k] : {std::pair{1, 1}, {83, 37}, {130, 1031}}) {
    const PackedWeight weight = pack(random_tensor(DType::f32, {n, k}, 1), {Storage::bf16});
    const Tensor x = random_tensor(DType::f32, {41, k}, 2);
    Tensor y(DType::f32, {41, n}), alone(DType::f32, {n});
    linear(x, weight, y, {.arithmetic = Arithmetic::bf16}, on(2));
    EXPECT_TRUE(close_to(y, reference_product(rounded_to(DType::bf16, x), unpacked(weight).t(), y)));
    linear(x.view().select(0, 40), weight, alone, {.arithmetic = Arithmetic::bf16}, context);
    EXPECT_TRUE(same_bits(alone, y.view().select(0, 40)));
  }
}

TEST_P(Narrow, HalfOperandsAreSummedInF32) {
  for (const DType half : {DType::bf16, DType::f16}) {
    for (const Index size : {1, 40}) {
      Tensor c(half, {size, size});
      gemm(tensor_of(half, {size, 600}, {1}), tensor_of(half, {600, size}, {1}), c, {}, context);
      EXPECT_TRUE(holds(c, {600}));
      Values row(4096, 0);
      for (int j = 0; j <= 6; ++j) row[512 * j] = j == 0 ? 256 : 1;
      gemm(tensor_of(half, {1, 4096}, row).view().broadcast_to({size, 4096}),
           tensor_of(half, {4096, size}, {1}), c, {}, context);
      EXPECT_TRUE(holds(c, {262}));
    }
  }
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const auto any_type = [&] { return std::array{DType::f32, DType::bf16, DType::f16}[random() % 3]; };
    const Index m = 1 + random() % 40, n = 1 + random() % 70, k = 1 + random() % (seed % 6 == 0 ? 700 : 40);
    const ScatteredArray a(any_type(), {m, k}, random()), b(any_type(), {k, n}, random()),
        c(any_type(), {m, n}, random());
    for (const auto* array : {&a, &b, &c}) assign(*array, random_integers(array->view().size(), random()));
    const Tensor expected =
        tensor_of(c.view().dtype(), {m, n}, reference_product(a, b, c, 2, seed % 2).values);
    matmul(a, b, c, {2, seed % 2}, on(2));
    ASSERT_TRUE(holds(c, values_of(expected))) << seed;
    ASSERT_TRUE(c.gaps_are_untouched());
  }
}

}  // namespace
}  // namespace oarlock::test
