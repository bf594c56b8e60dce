#include <cmath>
#include <cstring>
#include <random>

#include "support/support.hpp"

namespace oarlock::test {
namespace {

using Index = std::int64_t;

constexpr std::array activations{Activation::none,      Activation::relu,  Activation::gelu,
                                 Activation::gelu_tanh, Activation::silu,  Activation::tanh,
                                 Activation::sigmoid,   Activation::relu6, Activation::hardswish};

Expected reference_layer(const ConstView& x, const ConstView& weight, const ConstView& y,
                         const LinearOptions& options) {
  Expected expected = reference_product(x, weight.t(), y, options.alpha, options.beta);
  const Values bias = options.bias ? values_of(options.bias) : Values{0};
  for (std::size_t i = 0; i < expected.values.size(); ++i) {
    expected.values[i] = static_cast<double>(
        reference_activation(options.activation, expected.values[i] + bias[i % bias.size()]));
    expected.scales[i] += std::abs(bias[i % bias.size()]) + std::abs(expected.values[i]);
  }
  return expected;
}

OARLOCK_TEST_ON_EACH_ISA(Linear);

TEST_P(Linear, MatchesTheReferenceAtEveryEdge) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (Index n = 1; n <= 82; ++n) {
      const Index k = n % 9 == 0 ? 510 + n : 1 + n % 23;
      const GuardedArray weight(dtype, {n, k}), bias(dtype, {n});
      assign(weight, random_values(n * k, 1));
      assign(bias, random_values(n, 2));
      const PackedWeight packed = pack(weight, {}, context);
      for (Index m = 1; m <= 18; ++m) {
        const auto side = m % 2 == 0 ? GuardedArray::guard_after : GuardedArray::guard_before;
        const GuardedArray x(dtype, {m, k}, side), y(dtype, {m, n});
        assign(x, random_values(m * k, 3));
        assign(y, m % 3 == 0 ? random_values(m * n, 4) : Values{std::nan("")});
        const LinearOptions options{bias, activations[(m + n) % std::size(activations)], m % 4 == 0 ? 0.5 : 1,
                                    m % 3 == 0 ? 2.0 : 0};
        const Expected expected = reference_layer(x, weight, y, options);
        linear(x, packed, y, options, context);
        ASSERT_TRUE(close_to(y, expected)) << m << "x" << n << "x" << k;
      }
    }
  }
}

TEST_P(Linear, SumsInTheDocumentedOrder) {
  const Index n = 19, k = 1300;
  const Tensor weight = random_tensor(DType::f32, {n, k}, 1), x = random_tensor(DType::f32, {k}, 2),
               bias = random_tensor(DType::f32, {n}, 3);
  Tensor y = random_tensor(DType::f32, {n}, 4);
  Tensor expected = y.clone();
  for (Index j = 0; j < n; ++j) {
    float total = 0.3F * y.data<float>()[j];
    for (Index block = 0; block < k; block += 512) {
      float sum = 0;
      for (Index i = block; i < std::min(block + 512, k); ++i)
        sum = std::fma(x.data<float>()[i], weight.data<float>()[j * k + i], sum);
      total = std::fma(sum, 1.7F, total);
    }
    expected.data<float>()[j] = total + bias.data<float>()[j];
  }
  linear(x, pack(weight), y, {.bias = bias, .alpha = 1.7, .beta = 0.3}, context);
  EXPECT_TRUE(same_bits(y, expected));
}

TEST_P(Linear, GivesARowTheSameBitsInAnyBatchOnAnyThreadsAndInstructionSet) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Index rows = 140, n = 150, k = 530;
    const PackedWeight weight = pack(random_tensor(dtype, {n, k}, 1));
    const Tensor x = random_tensor(dtype, {rows, k}, 2), bias = random_tensor(dtype, {n}, 3);
    for (const Activation activation : activations) {
      const LinearOptions options{.bias = bias, .activation = activation};
      Tensor whole(dtype, {rows, n}), in_parts(dtype, {rows, n});
      linear(x, weight, whole, options, Context({.threads = 1}));
      Index first = 0;
      for (const Index count : {1, 2, 7, 33, 97}) {
        linear(x.view().slice(0, first, first + count), weight,
               in_parts.view().slice(0, first, first + count), options, on(2 + count % 4));
        first += count;
      }
      ASSERT_TRUE(same_bits(whole, in_parts));
    }
  }
}

TEST_P(Linear, GivesOneOutputTheSameBitsForManyRowsAsForOne) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const Index k : {2, 16, 37, 512, 1100}) {
      const Index rows = 64 + k % 19;
      const GuardedArray x(dtype, {rows, k});
      assign(x, random_values(rows * k, 1));
      const PackedWeight weight = pack(random_tensor(dtype, {1, k}, 2));
      const Tensor bias = random_tensor(dtype, {1}, 3);
      const LinearOptions options{bias, Activation::tanh, 0.1, 0.3};
      Tensor together = random_tensor(dtype, {rows, 1}, 4), alone = together.clone();
      linear(x, weight, together, options, context);
      for (Index row = 0; row < rows; ++row)
        linear(ConstView(x).select(0, row), weight, View(alone).select(0, row), options, context);
      EXPECT_TRUE(same_bits(together, alone)) << k;
    }
  }
}

TEST_P(Linear, CoversItsOutputWhenEachThreadHasSeveralParts) {
  const PackedWeight weight = pack(random_tensor(DType::f32, {2300, 520}, 1));
  const Tensor x = random_tensor(DType::f32, {9, 520}, 2);
  Tensor expected(DType::f32, {9, 2300});
  linear(x, weight, expected, {}, on(1));
  for (const int threads : {2, 2, 3, 3}) {  // Twice each, as the walk changes its direction.
    Tensor y = Tensor::zeros(DType::f32, {9, 2300});
    linear(x, weight, y, {.beta = 1}, on(threads));
    EXPECT_TRUE(same_bits(y, expected)) << threads;
  }
}

TEST_P(Linear, CancelsAlikeForAnyBatch) {
  for (const Index k : {64, 8192}) {
    Values row(k, 0);
    for (Index i = 0; i < 64; ++i) row[i * (k / 64)] = i == 0 ? 0x1p24 : i == 63 ? -0x1p24 : 1;
    const Tensor x = tensor_of(DType::f32, {k}, row);
    const PackedWeight ones = pack(tensor_of(DType::f32, {17, k}, {1}));
    Tensor alone(DType::f32, {17});
    linear(x, ones, alone);
    for (const Index m : {1, 2, 7, 33}) {
      for (const int threads : {1, 2, 3}) {
        Tensor y(DType::f32, {m, 17});
        linear(x.view().broadcast_to({m, k}), ones, y, {}, on(threads));
        EXPECT_TRUE(holds(y, {alone.data<float>()[0]}));
      }
    }
  }
}

TEST_P(Linear, TakesAnyLeadingAxesAndStrides) {
  for (unsigned seed = 0; seed < 150; ++seed) {
    std::mt19937 random(seed);
    const Index a = random() % 4, b = random() % 9, n = random() % 100,
                k = random() % (seed % 5 == 0 ? 1100 : 40);
    const DType dtype = seed % 2 == 0 ? DType::f32 : DType::f64;
    const ScatteredArray x(dtype, {a, b, k}, random()), weight(dtype, {n, k}, random()),
        bias(dtype, {n}, random()), y(dtype, {a, b, n}, random());
    for (const auto* array : {&x, &weight, &bias, &y})
      assign(*array, random_values(array->view().size(), random()));
    const LinearOptions options{bias, activations[seed % std::size(activations)], seed % 11 == 0 ? 0 : -0.5,
                                1};

    const Tensor plain_x = Tensor::copy_of(x), plain_bias = Tensor::copy_of(bias);
    Tensor plain_y = Tensor::copy_of(y);
    const Expected expected = reference_layer(plain_x.view().reshape({a * b, k}), weight,
                                              plain_y.view().reshape({a * b, n}), options);
    linear(plain_x, pack(Tensor::copy_of(weight)), plain_y,
           {plain_bias, options.activation, options.alpha, 1});
    linear(x, pack(weight, {}, on(2)), y, options, on(2));
    ASSERT_TRUE(close_to(y, expected)) << seed;
    ASSERT_TRUE(same_bits(y, plain_y)) << seed;
    ASSERT_TRUE(y.gaps_are_untouched());
  }
}

TEST_P(Linear, AppliesTheEpilogueWhenThereIsNothingToMultiply) {
  const Tensor bias = tensor_of(DType::f32, {3}, {1, -2, 3});
  Tensor y = tensor_of(DType::f32, {2, 3}, {4});
  linear(ConstView(nullptr, DType::f32, {2, 0}), pack(ConstView(nullptr, DType::f32, {3, 0})), y,
         {.bias = bias}, context);
  EXPECT_TRUE(holds(y, {1, -2, 3, 1, -2, 3}));
  const Tensor poison = tensor_of(DType::f32, {3, 5}, {std::nan("")});
  linear(poison.view().slice(0, 0, 2), pack(poison), y, {bias, Activation::relu, 0, 2}, context);
  EXPECT_TRUE(holds(y, {3, 0, 9, 3, 0, 9}));
}

TEST_P(Linear, MultipliesByTheTranspose) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const auto& [outputs, inputs] :
         {std::pair{1, 1}, {21, 70}, {600, 37}, {300, 530}, {1100, 45}, {0, 5}}) {
      const Tensor weight = random_tensor(dtype, {outputs, inputs}, 1);
      const PackedWeight packed = pack(weight);
      for (const unsigned m : {1, 2, 3, 7, 20, 40, 75}) {
        const ScatteredArray dy(dtype, {m, outputs}, m), dx(dtype, {m, inputs}, m + 1);
        assign(dy, random_values(dy.view().size(), 2));
        assign(dx, random_values(dx.view().size(), 3));
        const Expected expected = reference_product(dy, weight, dx, 2, m % 2);
        linear_transposed(dy, packed, dx, {2, m % 2}, on(1 + m % 3));
        ASSERT_TRUE(close_to(dx, expected)) << m << "x" << outputs << "x" << inputs;
        ASSERT_TRUE(dx.gaps_are_untouched());
      }
    }
  }
}

TEST_P(Linear, PacksToTheSameBytesFromEitherOrientationAndIntoAnyMemory) {
  const Tensor weight = random_tensor(DType::f32, {37, 50}, 1);
  const PackedWeight expected = pack(weight);
  EXPECT_EQ(expected.bytes().size(), 48 * 50 * 4);
  const auto equals_expected = [&](const PackedWeight& other) {
    return std::ranges::equal(other.bytes(), expected.bytes());
  };
  EXPECT_TRUE(equals_expected(pack(Tensor::copy_of(weight.t()).t(), {}, context)));

  const GuardedArray memory(DType::u8, {packed_size(packed_layout(weight))});
  assign(memory, {255});
  const std::span bytes(static_cast<std::byte*>(memory.view().data()), expected.bytes().size());
  PackedWeight placed = pack_into(random_tensor(DType::f32, {37, 50}, 2), bytes, {}, context);
  const PackedWeight before = placed.clone();
  repack(weight, placed, context);
  EXPECT_EQ(placed.bytes().data(), bytes.data());
  EXPECT_TRUE(equals_expected(placed));
  EXPECT_FALSE(equals_expected(before));

  PackedWeight borrowed = PackedWeight::borrow(bytes, placed.layout());
  EXPECT_TRUE(refuses(ErrorCode::read_only, "clone", [&] { repack(weight, borrowed); }));
  EXPECT_TRUE(
      refuses(ErrorCode::invalid_argument, "takes 9600", [&] { pack_into(weight, bytes.first(64)); }));
  EXPECT_TRUE(refuses(ErrorCode::overlap, "overlaps", [&] {
    repack(ConstView(bytes.data(), DType::f32, {37, 50}), placed);
  }));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "must be [37, 50]", [&] { repack(weight.t(), placed); }));
}

TEST(LinearChecks, RefuseAWrongCallBeforeWriting) {
  const PackedWeight w = pack(tensor_of(DType::f32, {4, 768}, {1}));
  Tensor x = tensor_of(DType::f32, {2, 768}, {1});
  Tensor y = tensor_of(DType::f32, {2, 4}, {9});
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "linear: x has 384 columns but the weight expects 768",
                      [&] { linear(x.view().slice(1, 0, 384), w, y); }));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "y has shape [4, 2] but must be [2, 4]",
                      [&] { linear(x, w, y.t()); }));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "the bias has shape [3]",
                      [&] { linear(x, w, y, {.bias = Tensor(DType::f32, {3})}); }));
  EXPECT_TRUE(refuses(ErrorCode::type_mismatch, "x is f64", [&] {
    linear(Tensor(DType::f64, {2, 768}), w, y);
  }));
  EXPECT_TRUE(refuses(ErrorCode::place_mismatch, "cuda:1", [&] {
    linear(view(x.data<float>(), {2, 768}, Place::cuda(1)), w, y);
  }));
  EXPECT_TRUE(refuses(ErrorCode::overlap, "y overlaps x", [&] { linear(x, w, x.view().slice(1, 0, 4)); }));
  EXPECT_TRUE(refuses(ErrorCode::overlap, "y overlaps the bias",
                      [&] { linear(x, w, y, {.bias = y.view().select(0, 1)}); }));
  EXPECT_TRUE(refuses(ErrorCode::overlap, "packed weight", [&] {
    linear(x, w, View(const_cast<std::byte*>(w.bytes().data()), DType::f32, {2, 4}));
  }));
  EXPECT_TRUE(refuses(ErrorCode::overflow, "overflows", [&] {
    pack(view(x.data<float>(), {Index{1} << 31, Index{1} << 31}, {0, 0}));
  }));
  EXPECT_TRUE(holds(y, {9}));
}

}  // namespace
}  // namespace oarlock::test
