#include "linalg/dense.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/convert.hpp"
#include "core/dtypes.hpp"

namespace oarlock::test {
namespace {

bool is_single(DType dtype) { return dtype == DType::f32 || dtype == DType::c64; }

template <class Element>
Dense generated(Index rows, Index columns, Element element) {
  Dense result(rows, columns);
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < columns; ++j) result(i, j) = element(i, j);
  }
  return result;
}

/// Multiplies on the left by a few random reflections.
Dense mixed(DType dtype, Dense a, unsigned seed) {
  for (unsigned i = 0; i < 3; ++i) {
    const Dense v = random_dense(dtype, a.rows, 1, 3 * seed + i);
    a = a - (2 / (v.norm() * v.norm()) * v) * (v.h() * a);
  }
  return a;
}

Dense spectrum(Index rows, Index columns, Real condition, Index rank) {
  const auto steps = static_cast<Real>(std::max<Index>(std::min(rows, columns) - 1, 1));
  return generated(rows, columns, [&](Index i, Index j) {
    return i == j && i < rank ? std::pow(condition, -i / steps) : 0;
  });
}

Dense with_eigenvalues(DType dtype, const Dense& diagonal, unsigned seed) {
  return mixed(dtype, mixed(dtype, diagonal, seed).h(), seed);
}

Dense made_hermitian(const Dense& a) {
  return generated(a.rows, a.rows, [&](Index i, Index j) {
    return i == j ? a(i, i).real() : i < j ? a(i, j) : std::conj(a(j, i));
  });
}

}  // namespace

Dense::Dense(const ConstView& view)
    : Dense(view.rank() > 0 ? view.shape(0) : 1, view.rank() > 1 ? view.shape(1) : 1) {
  const Tensor packed = Tensor::copy_of(view);
  std::vector<std::complex<double>> values(elements.size());
  if (!values.empty()) converter(view.dtype(), DType::c128)(packed.data(), 1, values.data(), 1, view.size());
  std::ranges::copy(values, elements.begin());
}

Dense Dense::identity(Index n) { return spectrum(n, n, 1, n); }

Dense Dense::as_diagonal(Index height, Index width) const {
  return generated(height, width, [&](Index i, Index j) { return i == j ? (*this)(i) : 0; });
}

Dense Dense::h() const {
  return generated(columns, rows, [&](Index i, Index j) { return std::conj((*this)(j, i)); });
}

Dense Dense::triangle(bool upper, Real rest) const {
  return generated(rows, columns,
                   [&](Index i, Index j) { return (upper ? i <= j : i >= j) ? (*this)(i, j) : rest; });
}

Real Dense::norm() const {
  Real sum = 0;
  for (const Complex& x : elements) sum += x.real() * x.real() + x.imag() * x.imag();
  return std::sqrt(sum);
}

Dense operator*(const Dense& a, const Dense& b) {
  EXPECT_EQ(a.columns, b.rows);
  return generated(a.rows, b.columns, [&](Index i, Index j) {
    Complex sum = 0;
    for (Index k = 0; k < a.columns; ++k) sum += a(i, k) * b(k, j);
    return sum;
  });
}

Dense operator*(Real factor, Dense a) {
  for (Complex& x : a.elements) x *= factor;
  return a;
}

Dense operator-(Dense a, const Dense& b) {
  EXPECT_TRUE(a.rows == b.rows && a.columns == b.columns);
  for (std::size_t i = 0; i < a.elements.size(); ++i) a.elements[i] -= b.elements.at(i);
  return a;
}

Tensor stack_of(DType dtype, const std::vector<Dense>& matrices) {
  Tensor result(dtype, {matrices.size(), matrices[0].rows, matrices[0].columns});
  if (result.size() == 0) return result;
  std::vector<std::complex<double>> values;
  for (const Dense& matrix : matrices) {
    for (const Complex& x : matrix.elements) values.emplace_back(x);
  }
  const bool whole = is_complex(dtype);
  converter(whole ? DType::c128 : DType::f64, dtype)(values.data(), whole ? 1 : 2, result.data(), 1,
                                                     result.size());
  return result;
}

Real epsilon_of(DType dtype) { return is_single(dtype) ? 0x1p-23 : 0x1p-52; }

Dense random_dense(DType dtype, Index rows, Index columns, unsigned seed) {
  const Values parts = random_values(2 * rows * columns, seed);
  return generated(rows, columns, [&](Index i, Index j) {
    return Complex(parts[2 * (i * columns + j)], is_complex(dtype) ? parts[2 * (i * columns + j) + 1] : 0);
  });
}

Dense conditioned(DType dtype, Index rows, Index columns, Real condition, Index rank, unsigned seed) {
  return mixed(dtype, mixed(dtype, spectrum(columns, rows, condition, rank), seed).h(), seed + 1000);
}

Dense positive_definite(DType dtype, Index n, Real condition, unsigned seed) {
  return made_hermitian(with_eigenvalues(dtype, spectrum(n, n, condition, n), seed));
}

std::vector<Dense> regular_matrices(DType dtype, Index rows, Index columns) {
  const Real huge = is_single(dtype) ? 1e30L : 1e290L;
  const Dense plain = conditioned(dtype, rows, columns, 2, rows, 1);
  return {plain, random_dense(dtype, rows, columns, 2),
          conditioned(dtype, rows, columns, 1e-2L / epsilon_of(dtype), rows, 3), huge * plain,
          1 / huge * plain};
}

std::vector<Dense> hard_matrices(DType dtype, Index rows, Index columns, bool hermitian) {
  std::vector<Dense> result = regular_matrices(dtype, rows, columns);
  const Index k = std::min(rows, columns);
  const Real epsilon = epsilon_of(dtype), largest = is_single(dtype) ? 3e38L : 1.7e308L;
  const Dense random = random_dense(dtype, rows, columns, 4);
  const auto add = [&](auto element) { result.push_back(generated(rows, columns, element)); };
  const auto grade = [&](Index steps) { return std::pow(epsilon, static_cast<Real>(steps) * 2 / k); };
  add([](Index, Index) { return 0; });
  add([](Index, Index) { return 1; });
  add([](Index i, Index j) { return i == j ? -1 : 0; });
  add([](Index i, Index j) { return j == i + 1 ? 1 : 0; });
  add([&](Index i, Index j) { return i == j ? std::abs(i - k / 2) : std::abs(i - j) == 1; });  // Wilkinson's
  add([&](Index i, Index j) { return random(i, j) * grade(i + j); });
  add([&](Index i, Index j) { return random(i, j) * grade(rows + columns - i - j); });
  add([&](Index i, Index j) { return i + j == 0 ? largest : random(i, j); });
  for (const Real hole : {Real{0}, epsilon / 8, 4 * epsilon, epsilon * epsilon * epsilon}) {
    add([&](Index i, Index j) {
      return j == i + 1 ? random(i, j) : i != j ? 0 : i % 3 == 1 ? hole : random(i, j);
    });
  }
  for (unsigned seed = 0; seed < 3; ++seed) {
    const Values picks = random_integers(rows * columns, seed, -6, 6);
    add([&](Index i, Index j) { return std::trunc(picks[i * columns + j] / 6); });
  }
  for (const auto& [condition, rank] : {std::pair<Real, Index>{1, k}, {1, k / 2}, {1e3, k - 1}}) {
    result.push_back(hermitian ? with_eigenvalues(dtype, spectrum(k, k, condition, rank), 5)
                               : conditioned(dtype, rows, columns, condition, rank, 5));
  }
  if (hermitian) std::ranges::transform(result, result.begin(), made_hermitian);
  return result;
}

::testing::AssertionResult is_small(const Dense& error, Real scale, DType dtype) {
  const Real unit = std::max(error.rows, error.columns) * epsilon_of(dtype) * scale;
  if (error.norm() <= 30 * unit) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "the ratio is " << error.norm() / unit;
}

::testing::AssertionResult has_orthonormal_columns(const Dense& q, DType dtype) {
  return is_small(q.h() * q - Dense::identity(q.columns), 1, dtype);
}

}  // namespace oarlock::test
