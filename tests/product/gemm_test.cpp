#include <rapidcheck.h>

#include <cmath>
#include <limits>

#include "support/described_machine.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

using Index = std::int64_t;
constexpr double inf = std::numeric_limits<double>::infinity();
const double nan = std::nan("");

struct Shape {
  Index m, n, k;
};

/// Between them these reach each path, with edges.
const std::vector<Shape> path_shapes{
    {3, 3, 3},       {7, 17, 3},    {33, 70, 41}, {1, 301, 530}, {301, 1, 530}, {3, 523, 300}, {14, 523, 300},
    {130, 131, 600}, {523, 11, 90}, {1, 1, 5000}, {530, 270, 9}, {77, 1, 3},    {5, 75, 4},    {1, 53, 7}};

/// Operands of a product that are stored as they are or transposed.
struct Operands {
  Operands(DType dtype, Shape shape, int transposes, GuardedArray::Side side = GuardedArray::guard_after)
      : a_memory(dtype, transposes & 1 ? Dims{shape.k, shape.m} : Dims{shape.m, shape.k}, side),
        b_memory(dtype, transposes & 2 ? Dims{shape.n, shape.k} : Dims{shape.k, shape.n}, side),
        c_memory(dtype, transposes & 4 ? Dims{shape.n, shape.m} : Dims{shape.m, shape.n}, side),
        a(transposes & 1 ? a_memory.view().t() : a_memory.view()),
        b(transposes & 2 ? b_memory.view().t() : b_memory.view()),
        c(transposes & 4 ? c_memory.view().t() : c_memory.view()) {}

  void fill(double a_value, double b_value, double c_value) const {
    assign(a, {a_value});
    assign(b, {b_value});
    assign(c, {c_value});
  }

  void randomize() const {
    assign(a, random_values(a.size(), 1));
    assign(b, random_values(b.size(), 2));
    assign(c, random_values(c.size(), 3));
  }

  GuardedArray a_memory, b_memory, c_memory;
  View a, b, c;
};

template <class Body>
void for_each_path(Body body) {
  for (const Shape& shape : path_shapes) {
    for (int transposes = 0; transposes < 8; ++transposes) {
      SCOPED_TRACE(testing::Message()
                   << shape.m << "x" << shape.n << "x" << shape.k << " transposes " << transposes);
      body(Operands(transposes % 3 == 0 ? DType::f64 : DType::f32, shape, transposes));
    }
  }
}

OARLOCK_TEST_ON_EACH_ISA(Gemm);

TEST_P(Gemm, MatchesTheReferenceWithTheSameBitsOnAnyThreads) {
  for_each_path([&](const Operands& o) {
    o.randomize();
    const Expected expected = reference_product(o.a, o.b, o.c, 0.5, -2);
    gemm(o.a, o.b, o.c, {.alpha = 0.5, .beta = -2}, context);
    ASSERT_TRUE(close_to(o.c, expected));
    const Tensor alone = Tensor::copy_of(o.c);
    for (const int threads : {2, 7}) {
      assign(o.c, random_values(o.c.size(), 3));
      gemm(o.a, o.b, o.c, {.alpha = 0.5, .beta = -2}, on(threads));
      ASSERT_TRUE(same_bits(o.c, alone));
    }
  });
}

TEST_P(Gemm, MultipliesAStridedRowByAWideMatrix) {
  const Tensor a = random_tensor(DType::f32, {811, 3}, 1), b = random_tensor(DType::f32, {811, 75}, 2);
  const ConstView row = a.t().slice(0, 0, 1);
  Tensor c = random_tensor(DType::f32, {1, 75}, 3);
  const Expected expected = reference_product(row, b, c, 0.7, -0.3);
  gemm(row, b, c, {.alpha = 0.7, .beta = -0.3}, context);
  EXPECT_TRUE(close_to(c, expected));
}

TEST_P(Gemm, IsExactAtEveryEdgeSize) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (Index m = 1; m <= 18; ++m) {
      for (Index n = 1; n <= 82; ++n) {
        const Index k = 1 + (m * 5 + n) % 21;
        const Tensor a = tensor_of(dtype, {m, k}, random_integers(m * k, 1));
        const Tensor b = tensor_of(dtype, {k, n}, random_integers(k * n, 2));
        Tensor c = tensor_of(dtype, {m, n}, random_integers(m * n, 3));
        const Values expected = reference_product(a, b, c, 1, n % 2).values;
        gemm(a, b, c, {.beta = n % 2}, context);
        ASSERT_TRUE(holds(c, expected)) << m << "x" << n << "x" << k;
      }
    }
  }
}

TEST_P(Gemm, StaysBetweenGuardPages) {
  for (const auto side : {GuardedArray::guard_after, GuardedArray::guard_before}) {
    for (int form = 0; form < 4 * 17 * 17; ++form) {
      for (const Index k : {1, 3, 9}) {
        const Operands o(form % 5 == 0 ? DType::f64 : DType::f32, {1 + form / 4 % 17, 1 + form / 68, k},
                         form % 4, side);
        o.fill(1, 1, 1);
        gemm(o.a, o.b, o.c, {.beta = 1}, context);
        ASSERT_TRUE(holds(o.c, {k + 1.0}));
      }
    }
  }
}

TEST_P(Gemm, NeverReadsWhatAZeroMultiplies) {
  for_each_path([&](const Operands& o) {
    for (const double poison : {nan, inf}) {
      o.fill(1, 1, poison);
      gemm(o.a, o.b, o.c, {.alpha = 2}, context);
      ASSERT_TRUE(holds(o.c, {2.0 * o.a.shape(1)}));
    }
    o.fill(nan, nan, 5);
    gemm(o.a, o.b, o.c, {.alpha = 0, .beta = 2}, context);
    ASSERT_TRUE(holds(o.c, {10}));
  });
}

TEST_P(Gemm, KeepsNanAndInfinityToTheirRowAndColumn) {
  for_each_path([&](const Operands& o) {
    o.fill(1, 1, 0);
    const Index m = o.c.shape(0), n = o.c.shape(1), k = o.a.shape(1);
    assign(o.a.select(0, m - 1).select(0, k - 1), {inf});
    assign(o.b.select(1, n - 1).select(0, k - 1), {0});
    gemm(o.a, o.b, o.c, {}, context);
    ASSERT_TRUE(holds(o.c.slice(0, 0, m - 1).slice(1, 0, n - 1), {1.0 * k}));
    ASSERT_TRUE(holds(o.c.select(0, m - 1).slice(0, 0, n - 1), {inf}));
    ASSERT_TRUE(holds(o.c.select(0, m - 1).select(0, n - 1), {nan}));
  });
}

TEST_P(Gemm, TakesEmptyOperands) {
  const ConstView no_columns(nullptr, DType::f32, {2, 0});
  const ConstView no_rows(nullptr, DType::f32, {0, 3});
  for (const double beta : {0.0, 0.5, 1.0}) {
    Tensor c = tensor_of(DType::f32, {2, 3}, {4});
    gemm(no_columns, no_rows, c, {.beta = beta}, context);
    EXPECT_TRUE(holds(c, {4 * beta}));
  }
  gemm(no_rows, tensor_of(DType::f32, {3, 2}, {1}), View(nullptr, DType::f32, {0, 2}), {}, context);
  Tensor y = tensor_of(DType::f32, {3}, {7});
  gemv(no_rows.t(), ConstView(nullptr, DType::f32, {0}), y, {}, context);
  EXPECT_TRUE(holds(y, {0}));
}

TEST_P(Gemm, IgnoresTheStrideOfASingleRow) {
  const float a[] = {1, -2, 3};
  for (const Index stride :
       {Index{0}, Index{1}, Index{-5}, Index{1} << 40, std::numeric_limits<Index>::min()}) {
    Tensor c = tensor_of(DType::f32, {1, 2}, {-1});
    gemm(view(a, {1, 3}, {stride, 1}), tensor_of(DType::f32, {3, 2}, {1, 2, 3, 4, 5, 6}), c, {}, context);
    EXPECT_TRUE(holds(c, {10, 12}));
  }
}

TEST_P(Gemm, CrossesEveryBlockOfALargeProduct) {
  // Too large for the plain reference, so the result is checked through its product with a vector.
  if (GetParam() == Isa::portable) GTEST_SKIP() << "slow, and the blocks are the same";
  for (const int transposes : {0, 5, 6}) {
    const Operands o(DType::f32, {2200, 1100, 530}, transposes);
    assign(o.a, random_integers(o.a.size(), 1));
    assign(o.b, random_integers(o.b.size(), 2));
    gemm(o.a, o.b, o.c, {}, on(transposes == 0 ? 3 : 1));
    const Tensor probe = tensor_of(DType::f64, {1100, 1}, random_integers(1100, 3, 1, 99));
    const Tensor inner =
        tensor_of(DType::f64, {530, 1}, reference_product(o.b, probe, Tensor(DType::f64, {530, 1})).values);
    const Tensor shape(DType::f64, {2200, 1});
    EXPECT_EQ(reference_product(o.c, probe, shape).values, reference_product(o.a, inner, shape).values);
  }
}

TEST_P(Gemm, IsRightForAnyShapeStridesAndScalars) {
  EXPECT_TRUE(rc::check([&](unsigned seed) {
    const auto size = [] { return *rc::gen::inRange<Index>(0, *rc::gen::element(4, 20, 150)); };
    const Index m = size(), n = size(), k = size();
    const DType dtype = *rc::gen::element(DType::f32, DType::f64);
    const double alpha = *rc::gen::element(1.0, 0.0, -3.0), beta = *rc::gen::element(0.0, 1.0, 2.0);
    const ScatteredArray a(dtype, {m, k}, seed), b(dtype, {k, n}, seed + 1), c(dtype, {m, n}, seed + 2);
    for (const auto* array : {&a, &b, &c}) assign(*array, random_integers(array->view().size(), ++seed));
    const ConstView left =
        m > 0 && seed % 7 == 0 ? a.view().select(0, 0).broadcast_to({m, k}) : ConstView(a.view());
    const Values expected = reference_product(left, b, c, alpha, beta).values;
    gemm(left, b, c, {alpha, beta}, on(1 + seed % 3));
    RC_ASSERT(values_of(c) == expected);
    RC_ASSERT(c.gaps_are_untouched());
  }));
}

TEST(GemmChecks, RefuseAWrongCallBeforeWriting) {
  const Tensor a = tensor_of(DType::f32, {2, 3}, {1});
  Tensor c = tensor_of(DType::f32, {2, 2}, {9});
  EXPECT_TRUE(
      refuses(ErrorCode::shape_mismatch, "gemm: a has 3 columns but b has 2 rows", [&] { gemm(a, a, c); }));
  EXPECT_TRUE(refuses(ErrorCode::shape_mismatch, "c has shape [2, 2] but must be [3, 3]",
                      [&] { gemm(a.t(), a, c); }));
  EXPECT_TRUE(
      refuses(ErrorCode::shape_mismatch, "must be 2-D", [&] { gemm(a.view().select(0, 0), a.t(), c); }));
  EXPECT_TRUE(refuses(ErrorCode::type_mismatch, "f32, f64 and f32", [&] {
    gemm(a, Tensor(DType::f64, {3, 2}), c);
  }));
  EXPECT_TRUE(refuses(ErrorCode::place_mismatch, "b is on cuda:0", [&] {
    gemm(a, view(a.data<float>(), {3, 2}, Place::cuda()), c);
  }));
  EXPECT_TRUE(refuses(ErrorCode::invalid_argument, "complex",
                      [&] { gemm(a, a.t(), c, {.alpha = std::complex(0.0, 1.0)}); }));
  EXPECT_TRUE(refuses(ErrorCode::overlap, "c overlaps itself", [&] {
    gemm(a, a.t(), view(c.data<float>(), {2, 2}, {1, 1}));
  }));
  EXPECT_TRUE(holds(c, {9}));
}

TEST(GemmChecks, RefuseAnOutputThatOverlapsAnInputButNotItsNeighbour) {
  std::vector<float> memory{1, 2, 3, 4, 0};
  const View x = view(memory, {2, 2});
  const Tensor w = tensor_of(DType::f32, {2, 2}, {0, 1, 2, 0});
  for (const View& out : {x, x.t(), view(&memory[1], {2, 2})}) {
    EXPECT_TRUE(refuses(ErrorCode::overlap, "c overlaps a", [&] { gemm(x, w, out); }));
  }
  EXPECT_TRUE(holds(x, {1, 2, 3, 4}));

  Tensor both = tensor_of(DType::f32, {2, 4}, {1, 2, 0, 0, 3, 4, 0, 0});
  gemm(both.view().slice(1, 0, 2), w, both.view().slice(1, 2, 4));
  EXPECT_TRUE(holds(both, {1, 2, 4, 1, 3, 4, 8, 3}));
}

}  // namespace
}  // namespace oarlock::test
