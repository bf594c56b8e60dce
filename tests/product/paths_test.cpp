// Prepared products, layers on one x, and the paths for odd shapes.

#include <array>
#include <complex>
#include <random>

#include "core/arithmetic.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

/// Runs every task on the calling thread, last first, as a machine with many cores might.
class ManyCores final : public Executor {
 public:
  int concurrency() const override { return 64; }
  void run(int count, Task task, void* argument) override {
    ++wakings;
    while (count-- > 0) task(argument, count);
  }
  int wakings = 0;
};

OARLOCK_TEST_ON_EACH_ISA(Paths);

TEST_P(Paths, APreparedProductHasTheBitsOfMatmulOnNewMemory) {
  for (unsigned seed = 0; seed < 80; ++seed) {
    std::mt19937 random(seed);
    const auto side = [&] { return static_cast<Index>(random() % (seed % 8 == 0 ? 150 : 18)); };
    const Index count = seed % 3 == 0 ? 3 : 1, m = side(), n = side(), k = side();
    const DType dtype = seed % 2 == 0 ? DType::f32 : DType::f64;
    const bool turns = seed % 5 < 2;
    const auto operands = [&](unsigned from) {
      return std::array{random_tensor(dtype, {count, m, k}, from),
                        random_tensor(dtype, turns ? Dims{n, k} : Dims{k, n}, from + 1),
                        random_tensor(dtype, {count, m, n}, from + 2)};
    };
    auto model = operands(0), fresh = operands(9);
    const ProductOptions options{.alpha = 0.5, .beta = seed % 4 == 1 ? 2 : 0};
    const PreparedProduct prepared(model[0], turns ? model[1].t() : model[1].view(), model[2], options,
                                   on(2));
    Tensor expected = fresh[2].clone();
    matmul(fresh[0], turns ? fresh[1].t() : fresh[1].view(), expected, options, context);
    prepared.run(fresh[0].data(), fresh[1].data(), fresh[2].data());
    ASSERT_TRUE(same_bits(fresh[2], expected)) << seed;
  }
  Tensor square(DType::f32, {4, 4}), wide(DType::f32, {4, 5});
  EXPECT_TRUE(
      refuses(ErrorCode::shape_mismatch, "prepared product", [&] { PreparedProduct(square, square, wide); }));
}

TEST_P(Paths, ManyCoresGiveTheBitsOfOne) {
  const auto cores = std::make_shared<ManyCores>();
  const Context many({.executor = cores, .isa = GetParam()});
  const Tensor bias = random_tensor(DType::f32, {40}, 3);
  for (const Storage storage : {Storage::f32, Storage::bf16, Storage::int16, Storage::int4}) {
    const PackedWeight weight = pack(random_tensor(DType::f32, {40, 9000}, 1), {storage});
    const Arithmetic arithmetic = storage == Storage::int16  ? Arithmetic::int16
                                  : storage == Storage::int4 ? Arithmetic::int8
                                                             : Arithmetic::full;
    for (const Index m : {1, 3, 30}) {
      const Tensor x = random_tensor(DType::f32, {m, 9000}, 2);
      Tensor y = random_tensor(DType::f32, {m, 40}, 4), expected = y.clone();
      linear(x, weight, y, {bias, Activation::gelu, 0.3, 0.7, arithmetic}, many);
      linear(x, weight, expected, {bias, Activation::gelu, 0.3, 0.7, arithmetic}, context);
      ASSERT_TRUE(same_bits(y, expected)) << name_of(storage) << " " << m;
    }
  }
  EXPECT_GT(cores->wakings, 0);
}

TEST_P(Paths, OneTriangleHasTheBitsOfTheWholeProduct) {
  for (const Index n : {100, 217, 400}) {
    const Tensor a = random_tensor(DType::f32, {2, n == 217 ? 600 : 70, n}, 1), b = a.clone();
    for (const int threads : {1, 2, 3}) {
      Tensor gram(DType::f32, {2, n, n}), whole(DType::f32, {2, n, n});
      matmul(a.t(), b, whole, {.alpha = 0.3}, context);
      matmul(a.t(), a, gram, {.alpha = 0.3}, on(threads));
      ASSERT_TRUE(same_bits(gram, whole)) << n;
      const Tensor rows = Tensor::copy_of(a.t().select(0, 0)), other = rows.clone();
      gemm(rows, rows.t(), gram.view().select(0, 0), {}, on(threads));
      gemm(rows, other.t(), whole.view().select(0, 0), {}, context);
      ASSERT_TRUE(same_bits(gram, whole)) << n;
    }
  }
}

TEST_P(Paths, AThinWeightGivesARowTheBitsThatItHasAlone) {
  for (const Storage storage : {Storage::f32, Storage::int4}) {
    for (const Index n : {1, 2, 4}) {
      const Index k = n == 2 ? 600 : 16;
      const PackedWeight weight = pack(random_tensor(DType::f32, {n, k}, 1), {storage});
      const Tensor memory = random_tensor(DType::f32, {k, 300}, 2), rows = Tensor::copy_of(memory.t());
      const Tensor bias = random_tensor(DType::f32, {n}, 3);
      for (const ConstView& x : {memory.t(), rows.view()}) {
        Tensor y = random_tensor(DType::f32, {300, n}, 4), expected = y.clone();
        const LinearOptions options{bias, Activation::silu, 0.3, 0.7};
        linear(x, weight, y, options, on(2));
        for (Index row = 0; row < 300; ++row)
          linear(x.select(0, row), weight, expected.view().select(0, row), options, context);
        ASSERT_TRUE(same_bits(y, expected)) << n;
      }
      const Tensor tall = random_tensor(DType::f32, {k, n}, 5);
      Tensor dx = Tensor::zeros(DType::f32, {300, n});
      linear_transposed(rows, pack(tall), dx, {}, context);
      ASSERT_TRUE(close_to(dx, reference_product(rows, tall, dx)));
    }
  }
}

TEST_P(Paths, MatricesOfHalvesAndBytesMultiplyAVector) {
  for (const DType dtype : {DType::bf16, DType::f16, DType::i8, DType::u8}) {
    const bool is_half = size_of(dtype) == 2;
    const GuardedArray a(dtype, {75, 333}), x(is_half ? dtype : DType::i8, {333, 1}),
        y(is_half ? DType::f32 : DType::i32, {75, 1});
    assign(a, random_integers(a.view().size(), 1, dtype == DType::u8 ? 0 : -128,
                              dtype == DType::u8 ? 255 : 127));
    assign(x, random_integers(333, 2, -128, 127));
    assign(y, {3});
    const Values expected = reference_product(a, x, y, 1, 1).values;
    gemm(a, x, y, {.beta = 1}, context);
    EXPECT_TRUE(holds(y, expected)) << name_of(dtype);
  }
}

TEST_P(Paths, ThinMembersThatShareAAreJoined) {
  const Tensor a = random_tensor(DType::f32, {2, 1, 40, 700}, 1),
               b = random_tensor(DType::f32, {70, 700, 3}, 2);
  Tensor c = random_tensor(DType::f32, {2, 70, 40, 3}, 3);
  const Tensor before = c.clone();
  matmul(a, b, c, {.alpha = 2, .beta = -1}, on(2));
  for (Index member = 0; member < 140; member += 3) {
    const auto of = [&](const Tensor& stack) {
      return stack.view().select(0, member / 70).select(0, member % 70);
    };
    ASSERT_TRUE(close_to(of(c), reference_product(a.view().select(0, member / 70).select(0, 0),
                                                  b.view().select(0, member % 70), of(before), 2, -1)));
  }
}

TEST_P(Paths, TinyComplexProductsNeedNoVendor) {
  using Number = std::complex<float>;
  const std::array<Number, 4> a{{{1, 2}, {3, -1}, {0, 1}, {2, 2}}}, b{{{2, 0}, {1, 1}, {-1, 3}, {0, -2}}};
  std::array<Number, 4> c{{{1, 0}, {0, 1}, {1, 1}, {2, 0}}}, expected{};
  const Number alpha(0, 1), beta(2, -1);
  for (std::size_t i = 0; i < 4; ++i)
    expected[i] = alpha * (a[i / 2 * 2] * b[i % 2 * 2] + a[i / 2 * 2 + 1] * b[i % 2 * 2 + 1]) + beta * c[i];
  gemm(view(a.data(), {2, 2}), view(b.data(), {2, 2}).t(), view(c.data(), {2, 2}), {alpha, beta}, context);
  EXPECT_EQ(c, expected);
}

TEST_P(Paths, LayersOnOneInputHaveTheBitsOfLinear) {
  const std::array<std::tuple<PackOptions, PackOptions, Arithmetic>, 6> pairs{{
      {{Storage::f32}, {Storage::f32}, Arithmetic::full},
      {{Storage::f16}, {Storage::int4}, Arithmetic::full},
      {{Storage::bf16}, {Storage::bf16}, Arithmetic::bf16},
      {{Storage::int4}, {Storage::int4}, Arithmetic::int8},
      {{Storage::int8, -1}, {Storage::int6}, Arithmetic::int8},
      {{Storage::int16}, {Storage::int16}, Arithmetic::int16},
  }};
  for (unsigned seed = 0; seed < 36; ++seed) {
    std::mt19937 random(seed);
    const auto& [first, second, arithmetic] = pairs[seed % 6];
    const Index m = seed / 6 == 1 ? 150 : 1 + random() % 9, n = 1 + random() % 300,
                k = seed == 0 ? 0 : random() % 600;
    const PackedWeight gate = pack(random_tensor(DType::f32, {n, k}, 1), first),
                       up = pack(random_tensor(DType::f32, {n, k}, 2), second);
    const Tensor bias = random_tensor(DType::f32, {n}, 3);
    const Dims shape{2, m, n};
    const ScatteredArray strided_x(seed % 5 == 0 ? DType::bf16 : DType::f32, {2, m, k}, random()),
        strided_y(DType::f32, shape, random());
    assign(strided_x, random_values(2 * m * k, 4));
    const Tensor plain_x = Tensor::copy_of(strided_x.view());
    Tensor plain_y(DType::f32, shape), gates(DType::f32, shape), ups(DType::f32, shape),
        other(DType::f32, shape);
    const ConstView x = seed / 6 < 3 ? plain_x.view() : strided_x.view();
    const View y = seed / 6 < 3 ? plain_y.view() : strided_y.view();
    const LinearOptions gate_options{.bias = bias, .activation = Activation::silu, .arithmetic = arithmetic},
        up_options{.arithmetic = arithmetic};
    linear(x, gate, gates, gate_options, context);
    linear(x, up, ups, up_options, context);

    multi_linear(x, std::array<LinearLayer, 2>{{{&gate, y, gate_options}, {&up, other, up_options}}}, on(3));
    ASSERT_TRUE(same_bits(y, gates)) << seed;
    ASSERT_TRUE(same_bits(other, ups)) << seed;
    gated_linear(x, gate, up, y, {.arithmetic = arithmetic, .gate_bias = bias}, on(3));
    mul(gates, ups, other);
    ASSERT_TRUE(same_bits(y, other)) << seed;
    ASSERT_TRUE(strided_y.gaps_are_untouched());
  }
}

TEST(LayersOnOneInput, MayBeMoreAndTallerThanOneWakingTakes) {
  // 70 layers; and rows of 4 KB, of which 1,792 can be staged at once.
  for (const auto [count, m] : {std::array<Index, 2>{70, 3}, {2, 1900}}) {
    const Tensor x = random_tensor(DType::bf16, {m, 1024}, 1);
    const PackedWeight weight = pack(random_tensor(DType::f32, {5, 1024}, 2), {Storage::int8});
    Tensor ys(DType::f32, {count, m, 5}), expected(DType::f32, {m, 5});
    const LinearOptions options{.arithmetic = Arithmetic::int8};
    std::vector<LinearLayer> layers;
    for (Index i = 0; i < count; ++i) layers.push_back({&weight, ys.view().select(0, i), options});
    const Context three({.threads = 3});
    linear(x, weight, expected, options);
    multi_linear(x, layers, three);
    EXPECT_TRUE(same_bits(ys, expected.view().broadcast_to(ys.shape())));
    gated_linear(x, weight, weight, layers[0].y, {Activation::none, Arithmetic::int8}, three);
    mul(expected, expected, expected);
    EXPECT_TRUE(same_bits(layers[0].y, expected));
  }
}

TEST(Lists, RunLargeAndSmallJobsInOneWaking) {
  const auto cores = std::make_shared<ManyCores>();
  const std::array<Index, 7> offsets{0, 2, 2, 1500, 1501, 3000, 3010};
  const Tensor x = random_tensor(DType::f32, {3010, 256}, 1),
               matrices = random_tensor(DType::f32, {6, 256, 96}, 2);
  Tensor y(DType::f32, {3010, 96}), expected(DType::f32, {3010, 96});
  ragged_matmul(x, offsets, matrices, expected, {}, Context({.threads = 1}));
  ragged_matmul(x, offsets, matrices, y, {}, Context({.threads = 4, .executor = cores}));
  EXPECT_EQ(cores->wakings, 1);
  EXPECT_TRUE(same_bits(y, expected));
}

TEST(LayersOnOneInput, WakeTheThreadsOnce) {
  const auto cores = std::make_shared<ManyCores>();
  const Context many({.executor = cores});
  const PackedWeight weight = pack(random_tensor(DType::f32, {512, 256}, 1), {Storage::int4});
  const Tensor x = random_tensor(DType::f32, {100, 256}, 2);
  Tensor y(DType::f32, {100, 512}), z(DType::f32, {100, 512});
  gated_linear(x, weight, weight, y, {.arithmetic = Arithmetic::int8}, many);
  EXPECT_EQ(cores->wakings, 1);
  const LinearOptions options{.arithmetic = Arithmetic::int8};
  multi_linear(x, std::array<LinearLayer, 2>{{{&weight, y, options}, {&weight, z, options}}}, many);
  EXPECT_EQ(cores->wakings, 2);
}

TEST(LayersOnOneInput, AreAllCheckedBeforeAnyIsWritten) {
  const Tensor x = random_tensor(DType::f32, {2, 8}, 1);
  const PackedWeight weight = pack(x), other = pack(random_tensor(DType::f32, {3, 8}, 1));
  Tensor y = Tensor::zeros(DType::f32, {2, 2}), z(DType::f32, {2, 2});
  using Two = std::array<LinearLayer, 2>;
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "multi_linear", [&] {
    multi_linear(x, Two{{{&weight, y}, {&other, z}}});
  }));
  EXPECT_TRUE(refuses(ErrorCode::overlap, "another's", [&] {
    multi_linear(x, Two{{{&weight, y}, {&weight, y}}});
  }));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "null", [&] {
    multi_linear(x, Two{{{&weight, y}, {nullptr, z}}});
  }));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "the gate is [2, 8] but up is [3, 8]",
                      [&] { gated_linear(x, weight, other, y); }));
  EXPECT_TRUE(holds(y, {0}));
}

}  // namespace
}  // namespace oarlock::test
