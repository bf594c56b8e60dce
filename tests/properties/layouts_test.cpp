// For any shapes, types and options, an operation gives on scattered operands and several threads what it
// gives on plain ones and one thread, and touches nothing between the elements. The other tests hold the
// plain results to references.

#include <rapidcheck.h>

#include <algorithm>
#include <deque>

#include "core/arithmetic.hpp"
#include "support/support.hpp"

namespace oarlock::test {
namespace {

using enum DType;

/// Makes a call's operands, all plain or all scattered, with the same values either way.
class Operands {
 public:
  Operands(bool scatters, unsigned seed) : scatters_(scatters), seed_(seed) {}

  /// Whole numbers, whose sums are exact in any order.
  View operator()(DType dtype, const Dims& shape, int low = -4, int high = 4) {
    ++seed_;
    const View view = scatters_ ? scattered_.emplace_back(dtype, shape, seed_).view()
                                : plain_.emplace_back(dtype, shape).view();
    assign(view, random_integers(view.size(), seed_, low, high));
    return views.emplace_back(view);
  }

  bool gaps_are_untouched() const {
    return std::ranges::all_of(scattered_, &ScatteredArray::gaps_are_untouched);
  }

  std::vector<View> views;

 private:
  bool scatters_;
  unsigned seed_;
  std::deque<Tensor> plain_;
  std::deque<ScatteredArray> scattered_;
};

Index any_size(Index least = 0) { return *rc::gen::inRange<Index>(least, *rc::gen::element(4, 20, 90)); }
DType any_real_type() { return *rc::gen::element(f32, f64); }
double any_factor() { return *rc::gen::element(0.0, 1.0, -2.0); }

std::vector<Index> any_offsets(Index sequences) {
  std::vector<Index> offsets{0};
  while (std::ssize(offsets) <= sequences) offsets.push_back(offsets.back() + *rc::gen::inRange(0, 20));
  return offsets;
}

class Layouts : public OnEachIsa {
 protected:
  static void compare(const std::function<void(Operands&, const Context&)>& calls, double tolerance = 0) {
    const auto seed = *rc::gen::arbitrary<unsigned>();
    Operands plain(false, seed), scattered(true, seed);
    calls(plain, on(1));
    calls(scattered, on(3));
    for (std::size_t index = 0; index < plain.views.size(); ++index) {
      const auto same = holds(scattered.views[index], values_of(plain.views[index]), tolerance);
      if (!same) RC_FAIL("operand " + std::to_string(index) + ": " + same.message());
    }
    RC_ASSERT(scattered.gaps_are_untouched());
  }
};
INSTANTIATE_TEST_SUITE_P(, Layouts, ::testing::ValuesIn(cpu_info().isas),
                         ::testing::PrintToStringParamName());

TEST_P(Layouts, OfLayersInEachStorage) {
  EXPECT_TRUE(rc::check([] {
    const Index m = any_size(), n = any_size(1), k = any_size();
    const Storage storage =
        *rc::gen::element(Storage::f32, Storage::bf16, Storage::f16, Storage::int8, Storage::int4);
    const DType source = *rc::gen::element(f32, f64, bf16, f16);
    const auto activation = static_cast<Activation>(*rc::gen::inRange(0, 7));
    const Arithmetic narrow = storage == Storage::int8   ? Arithmetic::int8
                              : storage == Storage::bf16 ? Arithmetic::bf16
                                                         : Arithmetic::full;
    const Arithmetic arithmetic = *rc::gen::element(Arithmetic::full, narrow);
    const Index group = storage == Storage::int8 ? *rc::gen::element(-1, 0) : 0;
    const double alpha = any_factor(), beta = any_factor();
    compare([&](Operands& make, const Context& on) {
      const PackedWeight weight = pack(make(source, {n, k}), {storage, group}, on);
      const View x = make(f32, {m, k}), y = make(f32, {m, n}),
                 ids = make(i64, {m}, 0, static_cast<int>(n) - 1);
      linear(x, weight, y, {make(f32, {n}), activation, alpha, beta, arithmetic}, on);
      gather_rows(weight, ids, x, on);
      unpack(weight, make(f32, {n, k}), on);
    });
    compare(
        [&](Operands& make, const Context& on) {
          const View weight = make(source, {n, k}), dy = make(f32, {m, n}), dx = make(f32, {m, k});
          linear_transposed(dy, pack(weight, {.storage = storage}, on), dx, {alpha, beta}, on);
        },
        1e-3);
  }));
}

TEST_P(Layouts, OfProductsOfMixedTypes) {
  EXPECT_TRUE(rc::check([] {
    const Index count = *rc::gen::inRange(1, 4), m = any_size(), n = any_size(), k = any_size();
    const auto any_float = rc::gen::element(f32, bf16, f16);
    const DType left = *any_float, right = *any_float, result = *any_float, bytes = *rc::gen::element(u8, i8);
    const double alpha = any_factor(), beta = any_factor();
    compare([&](Operands& make, const Context& on) {
      const View a = make(left, {count, m, k}), b = make(right, {count, k, n}),
                 c = make(result, {count, m, n});
      matmul(a, b, c, {alpha, beta}, on);
      const View x = make(right, {k}), y = make(result, {m});
      gemv(a.select(0, 0), x, y, {alpha, beta}, on);
      const View p = make(bytes, {m, k}, 0, 127), q = make(i8, {k, n}, -128, 127), sums = make(i32, {m, n});
      gemm(p, q, sums, {.beta = beta == 0 ? 0 : 1}, on);
    });
  }));
}

TEST_P(Layouts, OfRaggedBatches) {
  EXPECT_TRUE(rc::check([] {
    const Index sequences = *rc::gen::inRange(1, 5), heads = *rc::gen::inRange(1, 4),
                width = *rc::gen::inRange(0, 24), n = any_size();
    const std::vector<Index> left = any_offsets(sequences), right = any_offsets(sequences);
    const DType dtype = any_real_type();
    const ProductOptions options{any_factor(), any_factor()};
    compare([&](Operands& make, const Context& on) {
      const View queries = make(dtype, {left.back(), heads, width}),
                 keys = make(dtype, {right.back(), heads, width});
      const View scores = make(dtype, {ragged_scores_size(left, right, heads)});
      ragged_scores(queries, left, keys, right, scores, options, on);
      ragged_combine(scores, left, keys, right, make(dtype, queries.shape()), options, on);

      const View x = queries.select(1, 0), matrices = make(dtype, {sequences, width, n}),
                 y = make(dtype, {left.back(), n});
      ragged_matmul(x, left, matrices, y, options, on);
      const PackedWeight weight = pack(matrices.select(0, 0).t());
      ragged_linear(x, left, std::vector(sequences, &weight), y,
                    {.bias = make(dtype, {sequences, n}), .beta = 1}, on);
    });
  }));
}

TEST_P(Layouts, OfSparseRows) {
  EXPECT_TRUE(rc::check([] {
    const Index height = any_size(1), count = any_size(), width = any_size();
    const DType dtype = any_real_type();
    const auto update = static_cast<RowUpdate>(*rc::gen::inRange(0, 4));
    const double alpha = any_factor();
    compare([&](Operands& make, const Context& on) {
      const View ids = make(i64, {count}, 0, static_cast<int>(height) - 1),
                 table = make(dtype, {height, width});
      const SelectedRowsView rows{height, ids, make(dtype, {count, width}, 1, 4)};
      add_to(rows, table, alpha, on);
      update_rows(update, rows, table, on);
      gather_rows(table, ids, make(dtype, {count, width}), on);
      to_dense(average(std::array<SelectedRowsView, 2>{rows, add(rows, rows, on)}, on),
               make(dtype, {height, width}), on);
      PackedWeight packed = pack(table);
      add_to(rows, packed, alpha, on);
      unpack(packed, table, on);
    });
  }));
}

TEST_P(Layouts, OfDecompositions) {
  EXPECT_TRUE(rc::check([] {
    using namespace linalg;
    const auto any_side = rc::gen::inRange<Index>(1, *rc::gen::element(5, 12, 40));
    const Index count = *rc::gen::inRange(0, 4), m = *any_side, n = *any_side, k = std::min(m, n),
                columns = *rc::gen::inRange(0, 4);
    const Triangle triangle = *rc::gen::element(Triangle::lower, Triangle::upper);
    const auto driver = static_cast<LstsqDriver>(*rc::gen::inRange(0, 4));
    compare(
        [&](Operands& make, const Context& on) {
          // A heavy diagonal of distinct values makes each result well conditioned.
          const View a = make(f64, {count, m, n}), b = make(f64, {count, m, columns});
          for (Index i = 0; i < k; ++i) fill(400 + 50 * i, a.select(1, i).select(1, i));
          const View square = a.slice(1, 0, k).slice(2, 0, k), right = b.slice(1, 0, k);
          const auto matrices = [&](Index height, Index width) { return make(f64, {count, height, width}); };
          const View factors = matrices(k, k), pivots = make(i32, {count, k}), values = make(f64, {count, k});
          lu_factor(square, factors, pivots, {}, on);
          lu_solve(factors, pivots, right, matrices(k, columns), {}, on);
          cholesky(square, factors, {triangle}, on);
          cholesky_solve(factors, right, matrices(k, columns), {triangle}, on);
          solve_triangular(square, right, matrices(k, columns), {triangle}, on);
          eigvalsh(square, values, {triangle}, on);
          svdvals(a, make(f64, {count, k}), {}, on);
          pinv(a, matrices(n, m), {}, on);
          lstsq(a, b, matrices(n, columns), {}, {}, {}, {.driver = driver}, on);
          const View q = matrices(m, k), r = matrices(k, n);
          qr(a, q, r, {}, on);
        },
        1e-8);
  }));
}

}  // namespace
}  // namespace oarlock::test
