#include "support/vector_conformance.hpp"

namespace oarlock::test {
namespace {

OARLOCK_TEST_ON_EACH_ISA(Vector);

TEST_P(Vector, AnyLengthAndLayout) {
  expect_vector_operations(DType::f32, context);
  expect_vector_operations(DType::f64, context);
}

TEST_P(Vector, ThreadsAndStridesChangeNoBits) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor a = random_tensor(dtype, {301, 333}, 1);
    const Tensor b = random_tensor(dtype, a.shape(), 2);
    const ScatteredArray scattered(dtype, a.shape(), 3);
    copy(a, scattered);
    for (const ElementwiseCase& operation : elementwise_cases) {
      Tensor alone = b.clone();
      Tensor shared = b.clone();
      operation.run(a, b, alone, context);
      operation.run(scattered.view(), b, shared, on(3));
      EXPECT_TRUE(same_bits(alone, shared)) << operation.name;
    }
    EXPECT_EQ(dot(a, b, context), dot(scattered.view(), b, on(3)));
    EXPECT_EQ(asum(a, context), asum(scattered.view(), on(2)));
  }
}

TEST_P(Vector, OutputsLargerThanTheCaches) {
  const std::vector<double> x((1 << 21) + 5, 3.0);
  std::vector<double> y(x.size() + 2, 9.0);
  std::vector<double> expected(y.size(), 6.0);
  expected.front() = expected.back() = 9;
  add(view(x), view(x), view(y.data() + 1, {x.size()}), context);
  EXPECT_TRUE(y == expected);
}

TEST_P(Vector, LongSumsStayAccurate) {
  const std::vector<float> tenths(1 << 22, 0.1F);
  EXPECT_NEAR(asum(view(tenths), context) / (0.1F * 0x1p22), 1, 1e-4);
}

TEST_P(Vector, IamaxTakesTheFirstNanOrElseTheFirstLargest) {
  for (const int length : {50, 100000}) {
    std::vector<double> x(length, 0.0);
    EXPECT_EQ(iamax(view(x), on(3)), 0);
    x[length / 2] = -HUGE_VAL;
    x[length - 1] = HUGE_VAL;
    EXPECT_EQ(iamax(view(x), on(3)), length / 2);
    x[length * 3 / 4] = x[length - 2] = -std::nan("");
    EXPECT_EQ(iamax(view(x), on(3)), length * 3 / 4);
  }
}

TEST_P(Vector, ScalesBytesToFloats) {
  for (const DType from : {DType::i8, DType::u8}) {
    for (const DType to : {DType::f32, DType::f64}) {
      Values values =
          from == DType::i8 ? random_integers(1111, 1, -128, 127) : random_integers(1111, 1, 0, 255);
      const GuardedArray x(from, {1111});
      const GuardedArray y(to, {1111});
      assign(x, values);
      scale(0.25, x.view(), y, context);
      for (double& value : values) value /= 4;
      EXPECT_TRUE(holds(y, values));
    }
  }
}

TEST_P(Vector, ZeroAlphaSkipsAxpyButMultipliesInScale) {
  const Tensor x = tensor_of(DType::f32, {2}, {std::nan(""), 1});
  Tensor y = tensor_of(DType::f32, {2}, {3});
  axpy(0, x, y, context);
  EXPECT_TRUE(holds(y, {3}));
  scale(0, x, y, context);
  EXPECT_TRUE(holds(y, {std::nan(""), 0}));
}

TEST(VectorRefusals, NameTheCauseAndWriteNothing) {
  Tensor y = tensor_of(DType::f32, {2, 3}, {7});
  const Tensor x = Tensor::zeros(DType::f32, {2, 3});
  const View flat = y.view().reshape({6});
  Tensor integers = Tensor::zeros(DType::i32, {2, 3});
  const View on_device = view(y.data<float>(), {2, 3}, Place::cuda());
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "add: b has shape [3, 2]", [&] {
    add(x, x.view().reshape({3, 2}), y);
  }));
  EXPECT_TRUE(
      refuses(ErrorCode::type_mismatch, "mul: a is i32 but must be f32", [&] { mul(integers, x, y); }));
  EXPECT_TRUE(refuses(ErrorCode::type_mismatch, "exp: y is i32", [&] { exp(integers, integers); }));
  EXPECT_TRUE(refuses(ErrorCode::overlap, "y overlaps x",
                      [&] { axpy(1, flat.slice(0, 0, 5), flat.slice(0, 1, 6)); }));
  EXPECT_TRUE(refuses(ErrorCode::overlap, "y overlaps b", [&] { sub(y, y.view().select(0, 0), y); }));
  EXPECT_TRUE(refuses(ErrorCode::overlap, "itself", [&] { erf(x, view(y.data<float>(), {2, 3}, {0, 1})); }));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "x is not given", [&] { square({}, y); }));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "no activation",
                      [&] { activate(static_cast<Activation>(9), x, y); }));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "dot: y has shape [6]", [&] { dot(x, flat); }));
  EXPECT_TRUE(refuses(ErrorCode::place_mismatch, "cuda:0", [&] { dot(x, on_device); }));
  EXPECT_TRUE(refuses(ErrorCode::type_mismatch, "iamax: x is i32", [&] { iamax(integers); }));
  EXPECT_TRUE(holds(y, {7}));
}

}  // namespace
}  // namespace oarlock::test
