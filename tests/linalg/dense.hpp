#pragma once

#include <complex>
#include <string>
#include <vector>

#include "core/arithmetic.hpp"
#include "support/support.hpp"

// Plain matrices in extended precision, to make inputs with known properties and to judge results.

namespace oarlock::test {

using Real = long double;
using Complex = std::complex<Real>;

struct Dense {
  Dense(Index height, Index width) : rows(height), columns(width), elements(height * width) {}
  /// A 2-D view, a 1-D one as a column or a 0-D one as 1×1.
  explicit Dense(const ConstView& view);
  /// One of a stack.
  Dense(const ConstView& stack, Index index) : Dense(stack.select(0, index)) {}

  static Dense identity(Index n);
  /// A column, spread along the diagonal.
  Dense as_diagonal(Index height, Index width) const;

  Complex& operator()(Index i, Index j = 0) { return elements[i * columns + j]; }
  Complex operator()(Index i, Index j = 0) const { return elements[i * columns + j]; }
  Dense h() const;
  /// With the other triangle set to `rest`.
  Dense triangle(bool upper, Real rest = 0) const;
  /// Frobenius.
  Real norm() const;

  Index rows, columns;
  std::vector<Complex> elements;
};

Dense operator*(const Dense& a, const Dense& b);
Dense operator*(Real factor, Dense a);
Dense operator-(Dense a, const Dense& b);

Tensor stack_of(DType dtype, const std::vector<Dense>& matrices);
Real epsilon_of(DType dtype);

Dense random_dense(DType dtype, Index rows, Index columns, unsigned seed);
/// Singular values that fall geometrically from 1 to 1/condition, and are 0 from `rank` on.
Dense conditioned(DType dtype, Index rows, Index columns, Real condition, Index rank, unsigned seed);
Dense positive_definite(DType dtype, Index n, Real condition, unsigned seed);

/// Full rank: well and badly conditioned, very large and very small.
std::vector<Dense> regular_matrices(DType dtype, Index rows, Index columns);
/// Those, and also deficient, graded, sparse, repeated and extreme ones.
std::vector<Dense> hard_matrices(DType dtype, Index rows, Index columns, bool hermitian = false);

/// LAPACK's test: ‖error‖ is under 30·n·ε·scale, where n is the error's longer side.
::testing::AssertionResult is_small(const Dense& error, Real scale, DType dtype);
::testing::AssertionResult has_orthonormal_columns(const Dense& q, DType dtype);

}  // namespace oarlock::test
