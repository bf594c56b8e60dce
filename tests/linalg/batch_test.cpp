// Layouts, broadcasting, threads, empty operands and refusals.

#include <sys/resource.h>

#include <span>

#include "linalg/dense.hpp"

namespace oarlock::test {
namespace {

using namespace linalg;

/// An operation from one stack of positive definite matrices to one of the same shape.
using SquareOperation = std::function<void(const ConstView& a, const View& out, const Context&)>;

std::vector<SquareOperation> square_operations() {
  using In = const ConstView&;
  using Out = const View&;
  using On = const Context&;
  const auto scratch = [](In a, bool is_vector, DType dtype) {
    return Tensor(is_vector && dtype == DType::c64 ? DType::f32 : dtype,
                  is_vector ? a.select(-1, 0).shape() : a.shape());
  };
  return {
      [](In a, Out out, On on) { inv(a, out, {}, on); },
      [](In a, Out out, On on) { solve(a, a.t(), out, {}, on); },
      [](In a, Out out, On on) { cholesky(a, out, {}, on); },
      [](In a, Out out, On on) { cholesky(a, out, {.triangle = Triangle::upper}, on); },
      [](In a, Out out, On on) { cholesky_solve(a, a, out, {}, on); },
      [](In a, Out out, On on) { solve_triangular(a, a, out, {.triangle = Triangle::upper}, on); },
      [](In a, Out out, On on) { expm(a, out, {}, on); },
      [](In a, Out out, On on) { pinv(a, out, {}, on); },
      [](In a, Out out, On on) { lstsq(a, a, out, View(), View(), View(), {}, on); },
      [](In a, Out out, On on) { qr(a, View(), out, {}, on); },
      [=](In a, Out out, On on) {
        Tensor pivots = scratch(a, true, DType::i32);
        lu_factor(a, out, pivots, {}, on);
      },
      [=](In a, Out out, On on) {
        Tensor values = scratch(a, true, a.dtype());
        eigh(a, values, out, {}, on);
      },
      [=](In a, Out out, On on) {
        Tensor s = scratch(a, true, a.dtype()), u = scratch(a, false, a.dtype());
        svd(a, u, s, out, {}, on);
      },
  };
}

Tensor definite_stack(DType dtype, Index count, Index n) {
  std::vector<Dense> matrices{Dense::identity(n)};
  for (unsigned seed = 1; seed < count; ++seed)
    matrices.push_back(positive_definite(dtype, n, 2 + seed, seed));
  return stack_of(dtype, matrices);
}

Tensor result_of(const SquareOperation& operation, const ConstView& a, const Context& context) {
  Tensor result(a.dtype(), a.shape());
  operation(a, result, context);
  return result;
}

OARLOCK_TEST_ON_EACH_ISA(Lanes);

TEST_P(Lanes, BitsDoNotDependOnNeighboursOrThreads) {
  for (const DType dtype : {DType::f32, DType::f64, DType::c64}) {
    for (const Index n : {3, 8, 13}) {
      const Tensor a = definite_stack(dtype, 37, n);
      for (const SquareOperation& operation : square_operations()) {
        const Tensor together = result_of(operation, a, context);
        EXPECT_TRUE(same_bits(together, result_of(operation, a, on(3))));
        for (const Index i : {0, 5, 36})
          EXPECT_TRUE(
              same_bits(together.view().select(0, i), result_of(operation, a.view().select(0, i), context)));
      }
      const Tensor hard = stack_of(dtype, hard_matrices(dtype, n, n));
      for (const SquareOperation& operation :
           {square_operations().rbegin()[0], square_operations().rbegin()[1]}) {
        const Tensor together = result_of(operation, hard, context);
        for (Index i = 0; i < hard.shape(0); ++i)
          EXPECT_TRUE(same_bits(together.view().select(0, i),
                                result_of(operation, hard.view().select(0, i), context)))
              << i;
      }
    }
  }
}

TEST_P(Lanes, NothingOutsideAnOperandIsTouched) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (Index n = 1; n <= 17; ++n) {
      const Tensor a = definite_stack(dtype, 3, n);
      const auto side = n % 4 == 0 ? GuardedArray::guard_before : GuardedArray::guard_after;
      const GuardedArray in(dtype, a.shape(), side), out(dtype, a.shape(), side);
      assign(in, values_of(a));
      for (const SquareOperation& operation : square_operations()) {
        operation(in, out, context);
        EXPECT_TRUE(holds(out.view(), values_of(result_of(operation, a, context)), 1e-3));
      }
    }
  }
}

TEST_P(Lanes, SubnormalMatricesKeepTheirDigits) {
  const double tiny = 0x1p-1060;
  const Tensor a = tensor_of(DType::f64, {2, 2}, {2 * tiny, tiny, tiny, 2 * tiny});
  EXPECT_TRUE(holds(eigvalsh(a, {}, context), {tiny, 3 * tiny}));
  EXPECT_TRUE(holds(svdvals(a, {}, context), {3 * tiny, tiny}));
  EXPECT_TRUE(holds(solve(a, a, {}, context), {1, 0, 0, 1}, 1e-15));
  const Tensor wide_range = tensor_of(DType::f64, {3, 3}, {0x1p900, 0, 0, 0, 0x1p900, 0, 0, 0, -0x1p-1000});
  EXPECT_TRUE(holds(det(wide_range, {}, context), {-0x1p800}));
}

TEST_P(Lanes, EigGivesAMatrixTheSameBitsAlone) {
  const Tensor a = random_tensor(DType::f32, {37, 5, 5}, 1);
  const Eig together = eig(a, {}, context);
  for (Index i = 0; i < a.shape(0); ++i)
    EXPECT_TRUE(
        same_bits(together.vectors.view().select(0, i), eig(a.view().select(0, i), {}, context).vectors));
}

OARLOCK_TEST_ON_EACH_ISA(Blocks);

TEST_P(Blocks, BitsDoNotDependOnThreadsAndNothingOutsideIsTouched) {
  for (const auto& [dtype, n] :
       {std::pair{DType::f32, 101}, {DType::f64, 67}, {DType::f64, 193}, {DType::f32, 413}}) {
    if (n > 200 && GetParam() == Isa::portable) continue;
    const GuardedArray a(dtype, {n, n}), out(dtype, {n, n});
    Values elements = random_values(Index{n} * n, 1);
    for (Index i = 0; i < n; ++i) elements[i * n + i] = 3 * std::sqrt(n);
    assign(a, elements);
    const std::vector operations = square_operations();
    for (const SquareOperation& operation : std::span(operations).first(6)) {
      const Tensor alone = result_of(operation, a.view(), context);
      for (const int threads : {2, 5}) {
        operation(a.view(), out, on(threads));
        EXPECT_TRUE(same_bits(alone, out.view())) << n << " on " << threads;
      }
    }
  }
}

TEST(Batches, AnyLayoutGivesTheSameResultAndLeavesTheInput) {
  unsigned seed = 0;
  for (const Index n : {2, 5, 16, 53}) {
    const Tensor stack = definite_stack(DType::f64, 6, n);
    const ConstView a = stack.view().reshape({2, 3, n, n});
    const Values given = values_of(a);
    for (const SquareOperation& operation : square_operations()) {
      const Values expected = values_of(result_of(operation, a, Context({.threads = 1})));
      const ScatteredArray in(DType::f64, a.shape(), ++seed), out(DType::f64, a.shape(), ++seed);
      assign(in, given);
      operation(in, out, Context({.threads = 2}));
      EXPECT_TRUE(holds(out.view(), expected, 1e-9)) << seed;
      EXPECT_TRUE(out.gaps_are_untouched() && holds(in.view(), given));

      Tensor columns = Tensor::copy_of(a.t()), result(DType::f64, a.shape());
      operation(columns.t(), result.t(), {});
      EXPECT_TRUE(holds(result.t(), expected, 1e-9)) << seed;
    }
  }
}

TEST(Batches, WorkingMemoryDoesNotGrowWithTheBatch) {
  const Context one_thread({.threads = 1});
  const auto peak_kilobytes = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  // A child's peak starts afresh. Copies of either batch would take over 50 MB.
  EXPECT_TRUE(succeeds_in_child([&] {
    const Tensor small = definite_stack(DType::f64, 1, 16), large = definite_stack(DType::f64, 1, 53);
    det(large, {}, one_thread);
    const auto before = peak_kilobytes();
    det(small.view().broadcast_to({30'000, 16, 16}), {}, one_thread);
    det(large.view().broadcast_to({4'000, 53, 53}), {}, one_thread);
    return peak_kilobytes() - before < 10'000;
  }));
}

TEST(Batches, AxesBroadcastAndAVectorIsOneColumn) {
  const Tensor factors = tensor_of(DType::f32, {2, 1, 2, 2}, {1, 0, 0, 2, 2, 0, 1, 1});
  const Tensor x = cholesky_solve(factors, tensor_of(DType::f32, {3, 2, 1}, {4, 4, 0, 0, 4, 2}));
  EXPECT_EQ(x.shape(), Dims(2, 3, 2, 1));
  EXPECT_TRUE(holds(x, {4, 1, 0, 0, 4, 0.5, 0, 2, 0, 0, 1, 0}));
  const Tensor y = solve(factors, tensor_of(DType::f32, {2}, {2, 4}));
  EXPECT_EQ(y.shape(), Dims(2, 1, 2));
  EXPECT_TRUE(holds(y, {2, 2, 1, 3}));
  // Batch axes that cannot be joined, with runs that end inside a group of lanes.
  const Tensor divisors = tensor_of(DType::f32, {3, 1, 1, 1}, {1, 2, 4}),
               sides = random_tensor(DType::f32, {37, 1, 1}, 1);
  Values quotients;
  for (const double divisor : {1, 2, 4}) {
    for (const double side : values_of(sides)) quotients.push_back(side / divisor);
  }
  EXPECT_TRUE(holds(solve(divisors, sides), quotients));
  const Tensor many = solve(factors.view().select(0, 0), tensor_of(DType::f32, {2, 100}, {0}));
  EXPECT_TRUE(holds(many, {0}));
}

TEST(Batches, EmptyOperandsNeedNoLapack) {
  const Context bare({.lapack = "/no/such/lapack.so"});
  const Tensor none(DType::c128, {0, 50, 50}), squares(DType::f64, {2, 0, 0}), tall(DType::f64, {2, 0});
  EXPECT_EQ(eig(none, {}, bare).vectors.shape(), Dims(0, 50, 50));
  EXPECT_EQ(inv(squares, {}, bare).shape(), Dims(2, 0, 0));
  EXPECT_EQ(inv(ConstView(nullptr, DType::f32, {Index{1} << 60, 0, 0})).size(), 0);
  EXPECT_TRUE(holds(det(squares, {}, bare), {1, 1}));
  EXPECT_TRUE(holds(slogdet(squares, {}, bare).log_abs, {0, 0}));
  EXPECT_TRUE(holds(qr(tall, {.full = true}, bare).q, {1, 0, 0, 1}));
  EXPECT_TRUE(holds(svd(tall.t(), {.full = true}, bare).vh, {1, 0, 0, 1}));
  EXPECT_EQ(pinv(tall, {}, bare).shape(), Dims(0, 2));
  EXPECT_TRUE(holds(lstsq(tall, tensor_of(DType::f64, {2}, {3, 4}), {}, bare).residuals, {25}));
}

TEST(Batches, WrongCallsAreRefusedBeforeAnythingIsWritten) {
  using enum ErrorCode;
  Tensor a = tensor_of(DType::f64, {2, 2}, {1, 2, 4, 4}), out = tensor_of(DType::f64, {2, 2}, {7});
  Tensor wide(DType::f64, {2, 3}), single(DType::f32, {2, 2}), statuses(DType::i32, {1});
  EXPECT_TRUE(refuses(shape_mismatch, "inv: a has shape [2, 3] but its last two axes must be square",
                      [&] { inv(wide); }));
  EXPECT_TRUE(refuses(shape_mismatch, "at least 2-D", [&] { qr(a.view().select(0, 0)); }));
  EXPECT_TRUE(refuses(type_mismatch, "i32 but must be f32, f64, c64 or c128", [&] { det(statuses); }));
  EXPECT_TRUE(refuses(type_mismatch, "b is f32", [&] { solve(a, single, out); }));
  EXPECT_TRUE(refuses(shape_mismatch, "b has 3 rows but a has 2", [&] { solve(a, wide.t(), out); }));
  EXPECT_TRUE(refuses(shape_mismatch, "do not broadcast", [&] {
    solve(a.view().broadcast_to({2, 2, 2}), a.view().broadcast_to({3, 2, 2}));
  }));
  EXPECT_TRUE(refuses(shape_mismatch, "inverse has shape [2, 3]", [&] { inv(a, wide); }));
  EXPECT_TRUE(refuses(shape_mismatch, "status has shape [1]", [&] { inv(a, out, {.status = statuses}); }));
  EXPECT_TRUE(
      refuses(invalid_argument, "vectors is not given", [&] { eigh(a, out.view().select(0, 0), View()); }));
  EXPECT_TRUE(refuses(invalid_argument, "rcond is -1", [&] { pinv(a, out, {.rcond = -1}); }));
  EXPECT_TRUE(refuses(type_mismatch, "write {.status = status} and not {status}",
                      [&] { inv(a, {statuses.view().select(0, 0)}); }));
  EXPECT_TRUE(refuses(overlap, "inverse overlaps a", [&] { inv(a, a.t()); }));
  EXPECT_TRUE(refuses(overlap, "r overlaps q", [&] { qr(a, out, out); }));
  EXPECT_TRUE(refuses(place_mismatch, "cuda", [&] {
    inv(ConstView(a.data(), DType::f64, {2, 2}, Place::cuda()), out);
  }));
  EXPECT_TRUE(refuses(out_of_range, "pivot 1 of matrix 0 is 2", [&] {
    lu_inv(a, tensor_of(DType::i32, {2}, {1, 2}), out);
  }));
  EXPECT_TRUE(holds(out, {7}));
}

}  // namespace
}  // namespace oarlock::test
