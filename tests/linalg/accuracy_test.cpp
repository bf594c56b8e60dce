// Residuals and orthogonality, scaled by norm and epsilon, on each path.

#include <cmath>
#include <cstdlib>

#include "core/dtypes.hpp"
#include "core/text.hpp"
#include "linalg/dense.hpp"

namespace oarlock::test {
namespace {

using namespace linalg;

struct Path {
  enum Kind { lanes, blocks, lapack };

  DType dtype;
  Kind kind;
  std::optional<Isa> isa = {};
};

void PrintTo(const Path& path, std::ostream* out) {
  *out << name_of(path.dtype) << std::array{"_lanes", "_blocks", "_lapack"}[path.kind];
  if (path.isa) *out << '_' << name_of(*path.isa);
}

/// LAPACK's four, and each instruction set's of the other kinds.
std::vector<Path> paths(std::initializer_list<Path::Kind> kinds) {
  std::vector<Path> result;
  for (const DType dtype : {DType::f32, DType::f64, DType::c64, DType::c128}) {
    result.push_back({dtype, Path::lapack});
    for (const Path::Kind kind : kinds) {
      for (const Isa isa : cpu_info().isas) {
        if (kind == Path::lanes || !is_complex(dtype)) result.push_back({dtype, kind, isa});
      }
    }
  }
  return result;
}

std::string lapack_for(const Path& path) {
  if (path.kind != Path::lapack) return "native";
  const char* chosen = std::getenv("OARLOCK_LAPACK");
  return chosen != nullptr ? chosen : "openblas";
}

class Accuracy : public ::testing::TestWithParam<Path> {
 protected:
  using Shapes = std::vector<std::pair<Index, Index>>;
  using Orders = std::vector<Index>;

  Orders orders() const {
    switch (GetParam().kind) {
      case Path::lanes:
        return is_complex(dtype) ? Orders{1, 2, 3, 5, 8, 11, 24}
                                 : Orders{1, 2, 3, 4, 5, 7, 8, 11, 16, 32, 48};
      // Either side of a panel and of a leaf.
      case Path::blocks:
        return GetParam().isa == cpu_info().isas[0] ? Orders{49, 64, 65, 96, 97} : Orders{99};
      default: return is_complex(dtype) ? Orders{1, 2, 5, 28} : Orders{53};
    }
  }

  Shapes shapes() const {
    Shapes result = {{53, 6}, {5, 54}};
    if (GetParam().kind == Path::lanes) result.insert(result.end(), {{1, 4}, {5, 1}, {9, 4}, {3, 16}});
    if (GetParam().kind == Path::blocks) result = {{17, 70}, {130, 33}, {700, 7}, {7, 700}};
    for (const Index n : orders()) result.emplace_back(n, n);
    return result;
  }

  /// Calls `check(matrix, index)` for each of a stack, as rounded to its type.
  static void for_each(const Tensor& stack, const std::function<void(const Dense&, Index)>& check) {
    for (Index i = 0; i < stack.shape(0); ++i) {
      SCOPED_TRACE(text("matrix {} of {}", i, stack.shape()));
      check(Dense(stack, i), i);
    }
  }

  void expect_solves(const Dense& a, const Dense& x, const Dense& b) const {
    EXPECT_TRUE(is_small(a * x - b, a.norm() * x.norm() * a.rows / std::max(b.rows, b.columns), dtype));
  }

  const DType dtype = GetParam().dtype;
  const Context context{{.threads = 1, .isa = GetParam().isa, .lapack = lapack_for(GetParam())}};
};

class SystemAccuracy : public Accuracy {};

INSTANTIATE_TEST_SUITE_P(, Accuracy, ::testing::ValuesIn(paths({Path::lanes})),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, SystemAccuracy, ::testing::ValuesIn(paths({Path::lanes, Path::blocks})),
                         ::testing::PrintToStringParamName());

TEST_P(SystemAccuracy, LuRebuildsTheMatrixWithBoundedMultipliers) {
  for (const auto& shape : shapes()) {
    const Index m = shape.first, n = shape.second, k = std::min(m, n);
    const Tensor stack = stack_of(dtype, hard_matrices(dtype, m, n));
    const Lu lu = lu_factor(stack, {}, context);
    for_each(stack, [&](Dense a, Index index) {
      const Dense factors(lu.factors, index), pivots(lu.pivots, index);
      Dense l = Dense(lu.factors.view().slice(2, 0, k), index).triangle(false);
      const Dense u = Dense(lu.factors.view().slice(1, 0, k), index).triangle(true);
      for (Index i = 0; i < k; ++i) {
        l(i, i) = 1;
        const auto pivot = static_cast<Index>(pivots(i).real());
        ASSERT_TRUE(pivot >= i && pivot < m);
        for (Index j = 0; j < n; ++j) std::swap(a(i, j), a(pivot, j));
      }
      for (const Complex& x : l.elements) ASSERT_LE(std::abs(x), is_complex(dtype) ? 1.42 : 1.001);
      EXPECT_TRUE(is_small(l * u - a, a.norm(), dtype));
    });
  }
}

TEST_P(SystemAccuracy, SolvesAndInverses) {
  for (const Index n : orders()) {
    for (const Index columns : {1, n >= 32 ? 64 : 10}) {
      const Tensor stack = stack_of(dtype, regular_matrices(dtype, n, n));
      const Tensor b = stack_of(dtype, {random_dense(dtype, n, columns, 7)});
      const Lu lu = lu_factor(stack, {}, context);
      const Tensor x = solve(stack, b, {}, context),
                   from_factors = lu_solve(lu.factors, lu.pivots, b, {}, context);
      const Tensor inverse = inv(stack, {}, context),
                   inverse_from_factors = lu_inv(lu.factors, lu.pivots, {}, context);
      for_each(stack, [&](const Dense& a, Index i) {
        expect_solves(a, Dense(x, i), Dense(b, 0));
        expect_solves(a, Dense(from_factors, i), Dense(b, 0));
        expect_solves(a, Dense(inverse, i), Dense::identity(n));
        expect_solves(a, Dense(inverse_from_factors, i), Dense::identity(n));
      });
    }
  }
}

TEST_P(SystemAccuracy, DeterminantsOfKnownFactors) {
  for (const Index n : orders()) {
    // A triangle, reflected and with its rows reversed.
    const Dense triangle = (0.2 * random_dense(dtype, n, n, 1) - Dense::identity(n)).triangle(true);
    const Dense v = random_dense(dtype, n, 1, 2);
    const Dense reflection = Dense::identity(n) - (2 / (v.norm() * v.norm()) * v) * v.h();
    Dense reversal(n, n);
    Complex expected = n / 2 % 2 == 0 ? -1 : 1;
    for (Index i = 0; i < n; ++i) {
      reversal(i, n - 1 - i) = 1;
      expected *= triangle(i, i);
    }
    const Dense a = reversal * reflection * triangle;
    const Tensor stack = stack_of(dtype, {a, 0x1p100 * a, Dense(n, n)});
    const Dense values(det(stack, {}, context));
    const Slogdet logs = slogdet(stack, {}, context);
    const Dense signs(logs.sign), sizes(logs.log_abs);
    const Real tolerance = 30 * n * epsilon_of(dtype),
               log_huge = std::log(std::abs(expected)) + 100 * n * std::log(2.0L);
    EXPECT_LE(std::abs(values(0) / expected - 1.0L), tolerance);
    EXPECT_LE(std::abs(signs(1) - expected / std::abs(expected)), tolerance);
    EXPECT_LE(std::abs(sizes(1) / log_huge - 1.0L), tolerance);
    EXPECT_TRUE(values(2) == 0.0L && signs(2) == 0.0L && sizes(2).real() == -INFINITY);
  }
}

TEST_P(SystemAccuracy, CholeskyAndTriangularSolvesReadOneTriangle) {
  for (const Index n : orders()) {
    for (const bool upper : {false, true}) {
      const Triangle triangle = upper ? Triangle::upper : Triangle::lower;
      const Dense plain = positive_definite(dtype, n, 2, 1);
      const std::vector matrices{plain, positive_definite(dtype, n, 1e-3 / epsilon_of(dtype), 2),
                                 1e30 * plain, 1e-30 * plain};
      std::vector<Dense> halves, half_factors;
      for (const Dense& a : matrices) halves.push_back(a.triangle(upper, NAN));
      const Tensor factors = cholesky(stack_of(dtype, halves), {.triangle = triangle}, context);
      for_each(factors,
               [&](const Dense& factor, Index) { half_factors.push_back(factor.triangle(upper, NAN)); });
      const Tensor given = stack_of(dtype, half_factors), b = stack_of(dtype, {random_dense(dtype, n, 3, 3)});
      const Tensor one_x = cholesky_solve(given, b.view().slice(2, 0, 1), {.triangle = triangle}, context);
      const Tensor x = cholesky_solve(given, b, {.triangle = triangle}, context);
      const Tensor y = solve_triangular(given, b, {.triangle = triangle}, context);
      const Tensor z = solve_triangular(given.view().slice(0, 0, 1), b,
                                        {.triangle = triangle, .unit_diagonal = true}, context);
      for_each(factors, [&](Dense factor, Index i) {
        EXPECT_EQ((factor - factor.triangle(upper)).norm(), 0);
        EXPECT_TRUE(is_small((upper ? factor.h() * factor : factor * factor.h()) - matrices[i],
                             matrices[i].norm(), dtype));
        expect_solves(matrices[i], Dense(x, i), Dense(b, 0));
        expect_solves(matrices[i], Dense(one_x, i), Dense(b.view().slice(2, 0, 1), 0));
        expect_solves(factor, Dense(y, i), Dense(b, 0));
        for (Index k = 0; k < n; ++k) factor(k, k) = 1;
        if (i == 0) expect_solves(factor, Dense(z, 0), Dense(b, 0));
      });
    }
  }
}

TEST_P(Accuracy, Qr) {
  for (const auto& [m, n] : shapes()) {
    const Tensor stack = stack_of(dtype, hard_matrices(dtype, m, n));
    for (const bool full : {false, true}) {
      const Qr factors = qr(stack, {.full = full}, context);
      Tensor only_r(dtype, factors.r.shape());
      qr(stack, View(), only_r, {.full = full}, context);
      for_each(stack, [&](const Dense& a, Index i) {
        const Dense q(factors.q, i), r(factors.r, i);
        EXPECT_EQ(q.columns, full ? a.rows : std::min(a.rows, a.columns));
        EXPECT_EQ((r - r.triangle(true)).norm(), 0);
        EXPECT_TRUE(has_orthonormal_columns(q, dtype));
        EXPECT_TRUE(is_small(q * r - a, a.norm(), dtype));
        EXPECT_TRUE(is_small(Dense(only_r, i) - r, a.norm(), dtype));
      });
    }
  }
}

TEST_P(Accuracy, Eigh) {
  for (const Index n : orders()) {
    const Tensor stack = stack_of(dtype, hard_matrices(dtype, n, n, true));
    std::vector<Dense> lower, upper;
    for_each(stack, [&](const Dense& a, Index) {
      lower.push_back(a.triangle(false, NAN));
      upper.push_back(a.triangle(true, NAN));
    });
    const bool vectors_from_upper = n % 2 == 0;
    const Eigh pairs = eigh(stack_of(dtype, vectors_from_upper ? upper : lower),
                            {.triangle = vectors_from_upper ? Triangle::upper : Triangle::lower}, context);
    const Tensor only_values =
        eigvalsh(stack_of(dtype, vectors_from_upper ? lower : upper),
                 {.triangle = vectors_from_upper ? Triangle::lower : Triangle::upper}, context);
    for_each(stack, [&](const Dense& a, Index i) {
      const Dense values(pairs.values, i), vectors(pairs.vectors, i);
      for (Index k = 1; k < n; ++k) EXPECT_LE(values(k - 1).real(), values(k).real());
      EXPECT_TRUE(has_orthonormal_columns(vectors, dtype));
      EXPECT_TRUE(is_small(a * vectors - vectors * values.as_diagonal(n, n), a.norm(), dtype));
      EXPECT_TRUE(is_small(Dense(only_values, i) - values, a.norm(), dtype));
    });
  }
}

TEST_P(Accuracy, Svd) {
  for (const auto& [m, n] : shapes()) {
    const Tensor stack = stack_of(dtype, hard_matrices(dtype, m, n));
    const Tensor only_values = svdvals(stack, {}, context);
    for (const bool full : {false, true}) {
      if (full && m == n) continue;
      const Svd factors = svd(stack, {.full = full}, context);
      for_each(stack, [&](const Dense& a, Index i) {
        const Dense u(factors.u, i), s(factors.s, i), vh(factors.vh, i);
        EXPECT_EQ(u.columns, full ? a.rows : s.rows);
        for (Index k = 0; k < s.rows; ++k) EXPECT_GE(s(k).real(), k + 1 < s.rows ? s(k + 1).real() : 0);
        EXPECT_TRUE(has_orthonormal_columns(u, dtype));
        EXPECT_TRUE(has_orthonormal_columns(vh.h(), dtype));
        EXPECT_TRUE(is_small(u * s.as_diagonal(u.columns, vh.rows) * vh - a, a.norm(), dtype));
        EXPECT_TRUE(is_small(Dense(only_values, i) - s, a.norm(), dtype));
      });
    }
  }
}

TEST_P(Accuracy, PinvMeetsThePenroseConditions) {
  for (const auto& [m, n] : shapes()) {
    const Dense deficient = conditioned(dtype, m, n, 4, (std::min(m, n) + 1) / 2, 1);
    const Tensor stack =
        stack_of(dtype, {conditioned(dtype, m, n, 4, m, 2), deficient, 1e30 * deficient, Dense(m, n)});
    const Tensor inverses = pinv(stack, {.rcond = 1e-4}, context);
    for_each(stack, [&](const Dense& a, Index i) {
      const Dense x(inverses, i);
      EXPECT_TRUE(is_small(a * x * a - a, a.norm(), dtype));
      EXPECT_TRUE(is_small(x * a * x - x, x.norm(), dtype));
      EXPECT_TRUE(is_small(a * x - (a * x).h(), a.norm() * x.norm(), dtype));
      EXPECT_TRUE(is_small(x * a - (x * a).h(), a.norm() * x.norm(), dtype));
    });
  }
}

TEST_P(Accuracy, EigGivesRightAndLeftVectors) {
  for (const Index n : {1, 2, 5, 16}) {
    const Tensor stack = stack_of(dtype, regular_matrices(dtype, n, n));
    const Eig both = eig(stack, {.left = true}, context), one = eig(stack, {}, context);
    EXPECT_FALSE(one.left_vectors.view());
    const Tensor only_values = eigvals(stack, {}, context);
    for_each(stack, [&](const Dense& a, Index i) {
      const Dense values = Dense(both.values, i).as_diagonal(n, n), right(both.vectors, i),
                  left(both.left_vectors, i);
      EXPECT_TRUE(is_small(a * right - right * values, a.norm(), dtype));
      const Dense alone(one.vectors, i);
      EXPECT_TRUE(is_small(a * alone - alone * Dense(one.values, i).as_diagonal(n, n), a.norm(), dtype));
      EXPECT_NEAR(alone.norm(), std::sqrt(n), 1e-4);
      EXPECT_TRUE(is_small(left.h() * a - values * left.h(), a.norm(), dtype));
      EXPECT_NEAR(right.norm() * left.norm(), n, 1e-4);
      Dense trace_less_values(1, 1);
      for (Index k = 0; k < n; ++k) trace_less_values(0) += a(k, k) - Dense(only_values, i)(k);
      EXPECT_TRUE(is_small(trace_less_values, n * a.norm(), dtype));
    });
  }
}

TEST_P(Accuracy, LstsqAgreesWithThePseudoInverseUnderEachDriver) {
  using enum LstsqDriver;
  for (const auto& [m, n] : Shapes{{1, 1}, {9, 4}, {4, 9}, {6, 6}, {100, 3}, {60, 30}, {30, 70}}) {
    if (GetParam().kind == Path::lanes && std::min(m, n) > 16) continue;
    for (const LstsqDriver driver : {gelsd, gelss, gelsy, gels}) {
      const Index k = std::min(m, n), low_rank = driver == gels ? k : (k + 1) / 2;
      const Tensor stack =
          stack_of(dtype, {conditioned(dtype, m, n, 4, low_rank, 1), conditioned(dtype, m, n, 4, k, 2)});
      const Tensor sides = stack_of(dtype, {random_dense(dtype, m, 2, 3)});
      const Lstsq fit = lstsq(stack, sides, {.rcond = 1e-4, .driver = driver}, context);
      const Tensor inverses = pinv(stack, {.rcond = 1e-4}), values = svdvals(stack);
      EXPECT_EQ(fit.residuals.shape(), Dims(2, m > n && driver != gelsy ? 2 : 0));
      EXPECT_EQ(fit.singular_values.shape(), Dims(2, driver == gelsd || driver == gelss ? k : 0));
      EXPECT_EQ(values_of(fit.rank), driver == gels ? Values{} : Values({1.0 * low_rank, 1.0 * k}));
      for_each(stack, [&](const Dense& a, Index i) {
        const Dense b(sides, 0), x(fit.solution, i), residuals(fit.residuals, i), s(fit.singular_values, i);
        EXPECT_TRUE(is_small(x - Dense(inverses, i) * b, 4 * b.norm(), dtype));
        EXPECT_TRUE(s.rows == 0 || is_small(s - Dense(values, i), a.norm(), dtype));
        if (residuals.rows == 0) return;
        EXPECT_NEAR(std::sqrt((residuals(0) + residuals(1)).real()), (b - a * x).norm(),
                    100 * epsilon_of(dtype) * b.norm());
      });
    }
  }
}

}  // namespace
}  // namespace oarlock::test
