// Statuses, and the inputs and libraries that make LAPACK hang, print, end the process or corrupt memory.

#include <cmath>

#include "linalg/dense.hpp"
#include "linalg/lapack/work_sizes.hpp"

namespace oarlock::test {
namespace {

using namespace linalg;
using enum LstsqDriver;

constexpr double singular = 1, not_positive_definite = 2, not_finite = 3, not_converged = 4;

/// One case for each path.
const std::vector<std::pair<DType, Index>> kinds{
    {DType::f32, 3}, {DType::f64, 9}, {DType::f64, 53}, {DType::c64, 3}, {DType::c128, 26}};

Tensor between_identities(DType dtype, const Dense& bad) {
  return stack_of(dtype, {Dense::identity(bad.rows), bad, Dense::identity(bad.rows)});
}

Dense identity_with(Index n, Index i, Index j, Real value) {
  Dense a = Dense::identity(n);
  a(i, j) = value;
  return a;
}

/// The second result is all NaN, and the others have the norm that the identity gives.
void expect_only_middle_failed(const Tensor& results, const Tensor& statuses, double status) {
  EXPECT_TRUE(holds(statuses, {0, status, 0}));
  for (const Complex& x : Dense(results, 1).elements) ASSERT_TRUE(std::isnan(x.real()));
  for (const Index i : {0, 2}) EXPECT_NEAR(Dense(results, i).norm(), std::sqrt(results.shape(1)), 1e-5);
}

TEST(Failures, NonFiniteInputFailsAloneAndSilently) {
  ::testing::internal::CaptureStdout();
  for (const auto& [dtype, n] : kinds) {
    for (const Real value : {NAN, INFINITY, -INFINITY}) {
      for (const auto& [i, j] : {std::pair<Index, Index>{0, 0}, {n - 1, 0}, {2, 1}, {n - 1, n - 1}}) {
        const Tensor a = between_identities(dtype, identity_with(n, i, j, value));
        const Tensor identity = stack_of(dtype, {Dense::identity(n)});
        Tensor s(DType::i32, {3});
        expect_only_middle_failed(cholesky(a, {.status = s}), s, not_finite);
        expect_only_middle_failed(qr(a, {.status = s}).r, s, not_finite);
        expect_only_middle_failed(eigh(a, {.status = s}).vectors, s, not_finite);
        expect_only_middle_failed(eig(a, {.status = s}).values, s, not_finite);
        expect_only_middle_failed(svd(a.t(), {.status = s}).u, s, not_finite);
        expect_only_middle_failed(generalized_eigh(a, identity, {.status = s}).vectors, s, not_finite);
        expect_only_middle_failed(generalized_eigh(identity, a, {.status = s}).values, s, not_finite);
        EXPECT_NEAR(Dense(expm(a, {.status = s}), 2).norm(), std::exp(1.0) * std::sqrt(n), 1e-4);
        EXPECT_TRUE(holds(s, {0, not_finite, 0}));
        expect_only_middle_failed(svdvals(a, {.status = s}), s, not_finite);
        expect_only_middle_failed(pinv(a, {.status = s}), s, not_finite);
        for (const LstsqDriver driver : {gelsd, gelss, gelsy, gels}) {
          expect_only_middle_failed(lstsq(a, identity, {.driver = driver, .status = s}).solution, s,
                                    not_finite);
          expect_only_middle_failed(lstsq(identity, a, {.driver = driver, .status = s}).solution, s,
                                    not_finite);
        }
      }
    }
  }
  EXPECT_EQ(::testing::internal::GetCapturedStdout(), "");
}

TEST(Failures, FiniteInputWhoseNormOverflowsEnds) {
  for (const DType dtype : {DType::f64, DType::c128}) {
    for (const Index n : {3, 53}) {
      Dense huge = 1.7e308L * random_dense(dtype, n, n, 1);
      huge(0, 0) = huge(1, 0) = {1.7e308L, 1.7e308L};
      const Tensor a = between_identities(dtype, huge);
      Tensor s(DType::i32, {3});
      ::testing::internal::CaptureStdout();
      inv(a, {.status = s});
      qr(a, {.status = s});
      eigh(a, {.status = s});
      eig(a, {.status = s});
      for (const LstsqDriver driver : {gelsd, gelss, gelsy, gels})
        lstsq(a, a, {.driver = driver, .status = s});
      EXPECT_NEAR(Dense(svd(a, {.status = s}).s, 2).norm(), std::sqrt(n), 1e-12);
      EXPECT_EQ(::testing::internal::GetCapturedStdout(), "");
    }
  }
}

TEST(Failures, SingularAndIndefiniteMatricesFailAlone) {
  for (const auto& [dtype, n] : kinds) {
    const Tensor a = between_identities(dtype, identity_with(n, 1, 1, 0)),
                 b = stack_of(dtype, {Dense::identity(n)});
    Tensor s(DType::i32, {3});
    const Lu lu = lu_factor(a);
    expect_only_middle_failed(inv(a, {.status = s}), s, singular);
    expect_only_middle_failed(solve(a, b, {.status = s}), s, singular);
    expect_only_middle_failed(lu_solve(lu.factors, lu.pivots, b, {.status = s}), s, singular);
    expect_only_middle_failed(lu_inv(lu.factors, lu.pivots, {.status = s}), s, singular);
    expect_only_middle_failed(solve_triangular(a, b, {.status = s}), s, singular);
    expect_only_middle_failed(cholesky_solve(a, b, {.status = s}), s, singular);
    expect_only_middle_failed(lstsq(a, b, {.driver = gels, .status = s}).solution, s, singular);
    expect_only_middle_failed(cholesky(a, {.status = s}), s, not_positive_definite);
    expect_only_middle_failed(generalized_eigh(b, a, {.status = s}).vectors, s, not_positive_definite);
    solve(a, b.view().slice(2, 0, 0), {.status = s});
    EXPECT_TRUE(holds(s, {0, singular, 0}));
  }
}

TEST(Failures, TheFirstIsThrownWhicheverThreadMeetsIt) {
  Tensor a = tensor_of(DType::f64, {100, 100, 1, 1}, {2});
  a.data<double>()[4207] = a.data<double>()[5000] = 0;
  EXPECT_TRUE(refuses(ErrorCode::numerical, "inv: matrix [42, 7] is singular",
                      [&] { inv(a, {}, Context({.threads = 2})); }));
  EXPECT_TRUE(refuses(ErrorCode::numerical, "cholesky: the matrix is not positive definite", [] {
    cholesky(tensor_of(DType::f32, {2, 2}, {1, 2, 2, 1}));
  }));
  EXPECT_TRUE(refuses(ErrorCode::numerical, "singular", [] {
    lstsq(tensor_of(DType::f64, {3, 2}, {1}), tensor_of(DType::f64, {3}, {1}), {.driver = gels});
  }));
}

TEST(Failures, NanPassesThroughLu) {
  for (const auto& [dtype, n] : kinds) {
    Dense beside_a_zero = identity_with(n, n - 1, 0, NAN);
    beside_a_zero(0, 0) = 0;
    const Tensor a = stack_of(dtype, {NAN * Dense::identity(n), beside_a_zero});
    const Lu lu = lu_factor(a);
    for (const Index i : {0, 1}) {
      EXPECT_TRUE(std::isnan(Dense(det(a), i).norm()) && std::isnan(Dense(slogdet(a).sign, i).norm()));
      EXPECT_TRUE(std::isnan(Dense(inv(a), i).norm()) && std::isnan(Dense(solve(a, a), i).norm()));
      const Dense pivots(lu.pivots, i);
      for (Index k = 0; k < n; ++k) EXPECT_TRUE(pivots(k).real() >= k && pivots(k).real() < n);
    }
  }
}

TEST(LeastSquares, RcondMeansTheSameUnderEachDriver) {
  Tensor a = Tensor::zeros(DType::f64, {8, 2});
  a.data<double>()[0] = 1;
  a.data<double>()[3] = 0x1p-51;
  const Tensor b = tensor_of(DType::f64, {8}, {1});
  for (const LstsqDriver driver : {gelsd, gelss, gelsy}) {
    const auto expect = [&](std::optional<double> rcond, double rank, const Values& x) {
      const Lstsq fit = lstsq(a, b, {.rcond = rcond, .driver = driver});
      EXPECT_TRUE(holds(fit.rank, {rank}));
      EXPECT_TRUE(holds(fit.solution, x));
    };
    a.data<double>()[3] = 0x1p-51;
    expect({}, 1, {1, 0});
    expect(0x1p-60, 2, {1, 0x1p51});
    expect(1, 0, {0, 0});
    a.data<double>()[3] = 0x1p-70;
    expect(0, 2, {1, 0x1p70});
    a.data<double>()[3] = 0;
    expect(0, 1, {1, 0});
  }
}

TEST(LeastSquares, NoEquationsOrNoRightHandSides) {
  for (const LstsqDriver driver : {gelsd, gelss, gelsy, gels}) {
    Tensor x = tensor_of(DType::f64, {3, 2}, {NAN});
    const Tensor a(DType::f64, {0, 3}), b(DType::f64, {0, 2});
    lstsq(a, b, x, View(), View(), View(), {.driver = driver});
    EXPECT_TRUE(holds(x, {0}));
    EXPECT_EQ(values_of(lstsq(a, b, {.driver = driver}).rank), driver == gels ? Values{} : Values{0});
    const Lstsq fit = lstsq(tensor_of(DType::f64, {2, 2}, {2, 0, 0, 3}), b.t(), {.driver = driver});
    EXPECT_EQ(values_of(fit.rank), driver == gels ? Values{} : Values{2});
  }
}

class FaultyLapack : public ::testing::Test {
 protected:
  const Context mock{{.lapack = MOCK_LAPACK}};
};

TEST_F(FaultyLapack, AWorkspaceRoundedDownIsRaised) {
  EXPECT_GE(lapack::size_from_query(static_cast<float>(18'018'001), DType::f32), 18'018'001);
  const float zero = 0;
  EXPECT_GE(values_of(eigh(view(&zero, {3000, 3000}, {0, 0}), {}, mock).values)[0], 0);
}

TEST_F(FaultyLapack, AWorkspacePast32BitsIsRefusedBeforeItIsAllocated) {
  EXPECT_EQ(lapack::syevd_minimum(DType::f64, 32766, true).work, 2'147'418'109);
  EXPECT_EQ(lapack::syevd_minimum(DType::f64, 32767, true).work, 2'147'549'181);
  const GuardedArray never_touched(DType::f32, {32768, 32767});
  const float zero = 0;
  EXPECT_TRUE(refuses(ErrorCode::overflow, "workspace of 2147549181", [&] {
    eigh(view(&zero, {32767, 32767}, {0, 0}), never_touched.view().select(0, 0),
         never_touched.view().slice(0, 1, 32768), {}, mock);
  }));
}

TEST_F(FaultyLapack, APivotOutsideTheMatrixIsRefused) {
  EXPECT_TRUE(refuses(ErrorCode::unavailable, "impossible pivot 54", [&] {
    inv(random_tensor(DType::f64, {53, 53}, 1), {}, mock);
  }));
}

TEST_F(FaultyLapack, GesvdGetsAFreshCopyWhenGesddFails) {
  const Tensor a = between_identities(DType::f64, Dense(53, 53));
  Tensor statuses(DType::i32, {3});
  const Tensor values = svdvals(a, {.status = statuses}, mock);
  expect_only_middle_failed(values, statuses, not_converged);
  EXPECT_TRUE(holds(values.view().select(0, 2), {1}));
}

TEST_F(FaultyLapack, AMissingRoutineIsNamed) {
  EXPECT_TRUE(refuses(ErrorCode::unavailable, "dgeev", [&] {
    eigvals(tensor_of(DType::f64, {1, 1}, {2}), {}, mock);
  }));
  EXPECT_TRUE(holds(svdvals(tensor_of(DType::f64, {2, 2}, {2, 0, 0, 3}), {}, mock), {3, 2}));
}

}  // namespace
}  // namespace oarlock::test
