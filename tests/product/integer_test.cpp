#include <cmath>
#include <functional>
#include <random>

#include "support/described_machine.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

using Index = std::int64_t;

Values any_bytes(const ConstView& view, unsigned seed) {
  const int low = view.dtype() == DType::u8 ? 0 : -128;
  return random_integers(view.size(), seed, low, low + 255);
}

/// Each instruction set, and again without its dot products if the CPU has them.
std::vector<Machine> machines() {
  std::vector<Machine> all;
  for (const Isa isa : cpu_info().isas) {
    all.push_back(state_of(Context({.isa = isa})));
    if (all.back().has_byte_dot_product) all.emplace_back(Machine(all.back())).has_byte_dot_product = false;
  }
  return all;
}

class Integers : public ::testing::TestWithParam<Machine> {
 protected:
  static Context on(int threads) { return context_for(GetParam(), threads); }
  const Context context = on(1);
};
INSTANTIATE_TEST_SUITE_P(, Integers, ::testing::ValuesIn(machines()), [](const auto& each) {
  return (each.param.has_byte_dot_product ? "fused_" : "") + std::string(name_of(each.param.isa));
});

TEST_P(Integers, PairsOfProductsNeverSaturate) {
  const auto expect_dot = [&](DType left, const Values& a, const Values& b, double expected) {
    const Index k = std::ssize(a);
    for (const Index size : {1, 70}) {
      const Tensor row = tensor_of(left, {1, k}, a), column = tensor_of(DType::i8, {1, k}, b);
      const ConstView x = row.view().broadcast_to({size, k}), weight = column.view().broadcast_to({size, k});
      Tensor c(DType::i32, {size, size}), y(DType::i32, {size, size});
      gemm(x, weight.t(), c, {}, context);
      linear(x, pack(weight), y, {}, context);
      EXPECT_TRUE(holds(c, {expected}));
      EXPECT_TRUE(holds(y, {expected}));
    }
  };
  expect_dot(DType::u8, {250, 240, 0, 0}, {120, 110, 0, 0}, 56400);
  expect_dot(DType::u8, {255, 255}, {-128, -128}, -65280);
  expect_dot(DType::i8, {-128, -128}, {-128, -128}, 32768);
}

TEST_P(Integers, IgnoreTheStrideOfASingleRow) {
  const std::int8_t a[] = {1, -2, 3};
  for (const Index stride : {Index{0}, Index{1}, Index{-5}, Index{1} << 40}) {
    Tensor c = tensor_of(DType::i32, {1, 2}, {-1});
    gemm(view(a, {1, 3}, {stride, 1}), tensor_of(DType::i8, {3, 2}, {1, 2, 3, 4, 5, 6}), c, {}, context);
    EXPECT_TRUE(holds(c, {10, 12}));
  }
}

TEST_P(Integers, AreExactAtEveryEdge) {
  for (Index n = 1; n <= 70; ++n) {
    const Index m = 1 + n % 14, k = n % 10 == 0 ? 2040 + n : n;
    const auto side = n % 3 == 0 ? GuardedArray::guard_before : GuardedArray::guard_after;
    const GuardedArray a(n % 2 == 0 ? DType::u8 : DType::i8, {m, k}, side), c(DType::i32, {m, n}, side);
    const GuardedArray b(DType::i8, {k, n}, side), weight(DType::i8, {n, k}, side);
    assign(a, any_bytes(a, 1));
    assign(b, any_bytes(b, 2));
    copy(b.view().t(), weight);
    const Values once = reference_product(a, b, c).values, thrice = reference_product(a, b, c, 3).values;
    gemm(a, b, c, {}, context);
    ASSERT_TRUE(holds(c, once)) << n;
    gemm(a, weight.view().t(), c, {.beta = 1}, context);
    linear(a, pack(weight), c, {.beta = 1}, context);
    ASSERT_TRUE(holds(c, thrice)) << n;
  }
}

TEST_P(Integers, MultiplyOneColumnOfAnyDepth) {
  for (Index k = 1; k <= 140; ++k) {
    const Index m = 1 + k % 7;
    const GuardedArray a(k % 3 == 0 ? DType::u8 : DType::i8, {m, k}, GuardedArray::guard_after);
    const GuardedArray b(DType::i8, {k, 1}, GuardedArray::guard_after);
    assign(a, any_bytes(a, 1));
    assign(b, any_bytes(b, 2));
    Tensor c(DType::i32, {m, 1});
    gemm(a, b, c, {}, context);
    ASSERT_TRUE(holds(c, reference_product(a, b, c).values)) << k;
  }
}

TEST_P(Integers, TakeAnyStridesAndThreads) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const Index m = random() % (seed % 10 == 0 ? 500 : 20), n = random() % 300, k = random() % 50;
    const ScatteredArray a(seed % 3 == 0 ? DType::u8 : DType::i8, {m, k}, random());
    const ScatteredArray b(DType::i8, {k, n}, random()), c(DType::i32, {m, n}, random());
    for (const auto* array : {&a, &b, &c}) assign(*array, any_bytes(*array, random()));
    const Values expected = reference_product(a, b, c, 1, seed % 2).values;
    matmul(a, b, c, {.beta = seed % 2}, on(3));
    ASSERT_TRUE(holds(c, expected)) << seed;
    ASSERT_TRUE(c.gaps_are_untouched());
  }
}

TEST_P(Integers, CarryOnPastOneSpanOfDepth) {
  const Index k = 140000;
  const Tensor a = tensor_of(DType::i8, {2, k}, random_integers(2 * k, 1));
  const Tensor column = tensor_of(DType::i8, {k, 1}, random_integers(k, 2));
  Tensor c(DType::i32, {2, 65}), expected(DType::i32, {2, 1});
  gemm(a, column.view().broadcast_to({k, 65}), c, {}, context);
  assign(expected, reference_product(a, column, expected).values);
  EXPECT_TRUE(same_bits(c, expected.view().broadcast_to({2, 65})));
}

TEST_P(Integers, RefuseASumThatWouldWrapAndWriteNothing) {
  const auto expect_refusals = [&](Index k, double before, const char* sum) {
    const Tensor a = tensor_of(DType::u8, {2, k}, {255}), b = tensor_of(DType::i8, {3, k}, {-128});
    const PackedWeight weight = pack(b);
    Tensor c = tensor_of(DType::i32, {2, 3}, {before}), other = tensor_of(DType::i32, {2, 3}, {7});
    const double beta = before == 7 ? 0 : 1;
    const std::array<Index, 2> offsets{0, 2};
    const PackedWeight zeros = pack(Tensor::zeros(DType::i8, b.shape()));
    const std::array<LinearLayer, 2> layers{{{&zeros, other}, {&weight, c, {.beta = beta}}}};
    const std::array<GemmArguments, 1> group{{{a, b.t(), c, {.beta = beta}}}};
    const std::function<void()> calls[] = {
        [&] { gemm(a, b.t(), c, {.beta = beta}, context); },
        [&] { gemv(a, b.view().select(0, 0), c.view().select(1, 0), {.beta = beta}, context); },
        [&] { matmul(a, b.t(), c, {.beta = beta}, on(2)); },
        [&] { grouped_gemm(group, context); },
        [&] { PreparedProduct(a, b.t(), c, {.beta = beta}, context).run(a.data(), b.data(), c.data()); },
        [&] { linear(a, weight, c, {.beta = beta}, context); },
        [&] { multi_linear(a, layers, context); },
        [&] { ragged_linear(a, offsets, std::array{&weight}, c, {.beta = beta}, context); }};
    for (const auto& call : calls) EXPECT_TRUE(refuses(ErrorCode::overflow, sum, call)) << &call - calls;
    EXPECT_TRUE(holds(c, {before}));
    EXPECT_TRUE(holds(other, {7}));
  };
  expect_refusals(70000, 7, "-2284800000");
  expect_refusals(1, -2147483647, "-2147516287");
}

TEST_P(Integers, GiveEverySumThatFits) {
  // The sum leaves 32 bits on the way, and comes back.
  const Index k = 140000;
  Tensor b = tensor_of(DType::i8, {2, k}, {-127}), c = tensor_of(DType::i32, {1, 2}, {2147483647});
  fill(127, b.view().slice(1, k / 2 + 1, k));
  linear(tensor_of(DType::u8, {1, k}, {255}), pack(b), c, {.beta = 1}, context);
  EXPECT_TRUE(holds(c, {2147483647.0 - 2 * 127 * 255}));
}

TEST_P(Integers, QuantizeEachRowOnItsOwn) {
  for (const auto& [n, k] : {std::pair{1, 1}, {83, 37}, {300, 70}, {70, 2100}}) {
    const Index m = 19;
    const PackedWeight weight = pack(random_tensor(DType::f32, {n, k}, 1), {Storage::int8, -1});
    const Tensor bias = random_tensor(DType::f32, {n}, 2);
    Tensor stored(DType::f32, {n, k});
    unpack(weight, stored);

    // Row r is whole numbers times 2^r, nudged by less than half a step.
    Values whole = random_integers(m * k, 3, -126, 126), nudged = random_values(m * k, 4);
    for (Index i = 0; i < m * k; ++i) {
      const bool is_extreme = i % k == i / k % k;
      whole[i] = std::ldexp(is_extreme ? -127 : whole[i], static_cast<int>(i / k) - 12);
      nudged[i] = whole[i] + std::ldexp(is_extreme ? 0 : 0.49 * nudged[i], static_cast<int>(i / k) - 12);
    }
    const ScatteredArray x(DType::f32, {m, k}, n), y(DType::f32, {m, n}, k);
    assign(x, nudged);
    assign(y, random_values(m * n, 5));
    const Expected expected = reference_product(tensor_of(DType::f32, {m, k}, whole), stored.t(), y, 2, -1);
    linear(x, weight, y, {.alpha = 2, .beta = -1, .arithmetic = Arithmetic::int8}, on(2));
    EXPECT_TRUE(close_to(y, expected)) << n;

    const LinearOptions options{.bias = bias, .activation = Activation::tanh, .arithmetic = Arithmetic::int8};
    Tensor fused(DType::f32, {m, n}), in_steps(DType::f32, {n});
    linear(x, weight, fused, options, on(2));
    linear(x.view().select(0, 5), weight, in_steps, {.arithmetic = Arithmetic::int8});
    add(in_steps, bias, in_steps);
    activate(Activation::tanh, in_steps, in_steps);
    EXPECT_TRUE(same_bits(fused.view().select(0, 5), in_steps));
  }
}

TEST_P(Integers, ARowThatIsNotFiniteSpoilsOnlyItself) {
  const double nan = std::nan("");
  const Tensor x = tensor_of(DType::f32, {4, 2}, {0, 0, 1, HUGE_VAL, nan, 1, 127, -3});
  Tensor y(DType::f32, {4, 1});
  linear(x, pack(tensor_of(DType::i8, {1, 2}, {2, 5})), y, {.arithmetic = Arithmetic::int8}, context);
  EXPECT_TRUE(holds(y, {0, nan, nan, 239}));
}

TEST(IntegerChecks, RefuseWhatCannotBeExact) {
  const Tensor a = tensor_of(DType::i8, {1, 8}, {1}), x = tensor_of(DType::f32, {1, 8}, {1});
  Tensor c(DType::i32, {1, 1}), y(DType::f32, {1, 1});
  EXPECT_TRUE(
      refuses(ErrorCode::invalid_argument, "integer product", [&] { gemm(a, a.t(), c, {.alpha = 2}); }));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "need int8 storage with one scale", [&] {
    linear(a, pack(x, {.storage = Storage::int8, .scale_type = ScaleType::f16}), c);
  }));
  const ConstView long_row = x.view().slice(1, 0, 1).broadcast_to({1, 131073});
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "at most 131072", [&] {
    linear(long_row, pack(long_row, {Storage::int8, -1}), y, {.arithmetic = Arithmetic::int8});
  }));
}

}  // namespace
}  // namespace oarlock::test
