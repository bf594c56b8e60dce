// LU, Cholesky and triangular systems. These are quick enough for a transposing copy to show, so where they
// can they work on the transpose, which is what a row-major matrix is to LAPACK.

#include <cmath>

#include "kernels/determinant.hpp"
#include "linalg/lapack/worker.hpp"

namespace oarlock::linalg::lapack {
namespace {

Index integer_at(const Matrix& integers, Index i) { return static_cast<Index>(get(integers, i).real()); }

/// Overwrites `a` with its factors, and returns the pivots, which count from 1.
Matrix factor(Worker& worker, const Matrix& a) {
  const Matrix pivots = worker.integers(a.shorter_side());
  // Libraries disagree on how NaN compares, and some then choose a pivot outside the matrix.
  if (!is_finite(a) && has_nan(a)) {
    fill_with_nan(a);
    for (Index i = 0; i < pivots.rows; ++i) set(pivots, i, 0, static_cast<double>(i + 1));
    return pivots;
  }
  worker.call(Routine::getrf, a.rows, a.columns, a.data, a.column_stride, pivots.data);
  for (Index i = 0; i < pivots.rows; ++i) {
    const Index pivot = integer_at(pivots, i);
    if (pivot <= i || pivot > a.rows)
      worker.throw_misbehaved(Routine::getrf, "returned the impossible pivot", pivot);
  }
  return pivots;
}

/// A zero on the diagonal, unless a NaN there shows that the input had one, which passes through.
bool is_singular(const Matrix& triangle) {
  return has_zero(triangle.diagonal()) && !has_nan(triangle.diagonal());
}

/// The output itself if the library can work there, or else a buffer.
Matrix place_for(Worker& worker, const Matrix& output) {
  return worker.can_pass(output) ? output : worker.matrix(output.rows, output.columns);
}

Status deliver(const Matrix& result, const Matrix& output) {
  if (result.data != output.data) copy(result, output);
  return Status::ok;
}

Status invert(Worker& worker, const Matrix& lu, const Matrix& pivots, const Matrix& inverse) {
  if (is_singular(lu)) return Status::singular;
  const int info = worker.call_with_work<Tail::none>(Routine::getri, {lu.rows}, lu.rows, lu.data,
                                                     lu.column_stride, pivots.data);
  if (info > 0) fill_with_nan(lu);  // A zero beside a NaN.
  return deliver(lu, inverse);
}

/// A square input that the library only reads, and so needs no copy of if it is row-major or column-major.
struct ReadOnly {
  ReadOnly(Worker& worker, const Matrix& a)
      : is_transposed(worker.can_pass(a.t())),
        stored(is_transposed        ? a.t()
               : worker.can_pass(a) ? a
                                    : worker.copy_of(a)) {}

  void solve(const Worker& worker, bool upper, bool unit_diagonal, const Matrix& b) const {
    worker.trsm(stored, upper != is_transposed, is_transposed ? 'T' : 'N', unit_diagonal, b);
  }

  bool is_transposed;
  Matrix stored;
};

/// The determinant is phase·product. The phase is 1 for a real matrix.
struct Determinant {
  Determinant(Worker& worker, const Matrix& a) {
    const Matrix lu = worker.copy_of(a.t()), pivots = factor(worker, lu);
    for (Index i = 0; i < lu.rows; ++i) {
      const Number pivot = integer_at(pivots, i) == i + 1 ? get(lu, i, i) : -get(lu, i, i);
      const double size = is_complex(a.dtype) ? std::abs(pivot) : pivot.real();
      product.multiply(size);
      if (is_complex(a.dtype) && size != 0) phase *= pivot / size;
    }
  }

  kernels::PivotProduct product;
  Number phase = 1;
};

}  // namespace

Status lu_factor(Worker& worker, const Operands& operands) {
  const Matrix lu = worker.copy_of(operands.inputs[0]), pivots = factor(worker, lu);
  for (Index i = 0; i < pivots.rows; ++i) set(operands.outputs[1], i, 0, get(pivots, i) - 1.0);
  return deliver(lu, operands.outputs[0]);
}

Status lu_solve(Worker& worker, const Operands& operands) {
  const auto& [factors, pivots, b] = operands.inputs;
  if (is_singular(factors)) return Status::singular;
  const ReadOnly lu(worker, factors);
  const Matrix x = worker.copy_of(b);
  for (Index j = 0; j < x.columns; ++j) {
    for (Index i = 0; i < x.rows; ++i) {
      const Index other = integer_at(pivots, i);
      const Number value = get(x, other, j);
      set(x, other, j, get(x, i, j));
      set(x, i, j, value);
    }
  }
  lu.solve(worker, /*upper=*/false, /*unit_diagonal=*/true, x);
  lu.solve(worker, /*upper=*/true, /*unit_diagonal=*/false, x);
  return deliver(x, operands.outputs[0]);
}

Status lu_inv(Worker& worker, const Operands& operands) {
  const Matrix lu = worker.copy_of(operands.inputs[0]), pivots = worker.integers(lu.rows);
  for (Index i = 0; i < lu.rows; ++i) set(pivots, i, 0, get(operands.inputs[1], i) + 1.0);
  return invert(worker, lu, pivots, operands.outputs[0]);
}

Status solve(Worker& worker, const Operands& operands) {
  const Matrix lu = worker.copy_of(operands.inputs[0].t()), pivots = factor(worker, lu);
  if (is_singular(lu)) return Status::singular;
  const Matrix x = worker.copy_of(operands.inputs[1]);
  worker.call(Routine::getrs, 'T', lu.rows, x.columns, lu.data, lu.column_stride, pivots.data, x.data,
              x.column_stride);
  return deliver(x, operands.outputs[0]);
}

Status inv(Worker& worker, const Operands& operands) {
  const Matrix inverse = operands.outputs[0].t(), lu = place_for(worker, inverse);
  copy(operands.inputs[0].t(), lu);
  return invert(worker, lu, factor(worker, lu), inverse);
}

Status det(Worker& worker, const Operands& operands) {
  const Determinant determinant(worker, operands.inputs[0]);
  set(operands.outputs[0], 0, 0, determinant.phase * determinant.product.value());
  return Status::ok;
}

Status slogdet(Worker& worker, const Operands& operands) {
  const Determinant determinant(worker, operands.inputs[0]);
  set(operands.outputs[0], 0, 0, determinant.phase * determinant.product.sign());
  set(operands.outputs[1], 0, 0, determinant.product.log_abs());
  return Status::ok;
}

Status cholesky(Worker& worker, const Operands& operands) {
  const Matrix a = operands.inputs[0].t(), output = operands.outputs[0].t(),
               factor = place_for(worker, output);
  const bool upper = !worker.settings().upper;
  copy_triangle(a, upper, factor);
  const int info = worker.call(Routine::potrf, upper ? 'U' : 'L', a.rows, factor.data, factor.column_stride);
  // NaN and infinity always reach the diagonal, though not every library reports them.
  if (info == 0 && is_finite(worker.copy_of(factor.diagonal()))) return deliver(factor, output);
  copy_triangle(a, upper, factor);
  return is_finite(factor) ? Status::not_positive_definite : Status::not_finite;
}

Status cholesky_solve(Worker& worker, const Operands& operands) {
  if (is_singular(operands.inputs[0])) return Status::singular;
  const auto [is_transposed, factor] = ReadOnly(worker, operands.inputs[0]);
  const Matrix x = worker.copy_of(operands.inputs[1]);
  // The transposed factor is that of the conjugate of a.
  if (is_transposed) conjugate(x);
  worker.call(Routine::potrs, worker.settings().upper != is_transposed ? 'U' : 'L', x.rows, x.columns,
              factor.data, factor.column_stride, x.data, x.column_stride);
  if (is_transposed) conjugate(x);
  return deliver(x, operands.outputs[0]);
}

Status solve_triangular(Worker& worker, const Operands& operands) {
  const Settings& settings = worker.settings();
  if (!settings.unit_diagonal && is_singular(operands.inputs[0])) return Status::singular;
  const ReadOnly a(worker, operands.inputs[0]);
  const Matrix x = worker.copy_of(operands.inputs[1]);
  a.solve(worker, settings.upper, settings.unit_diagonal, x);
  return deliver(x, operands.outputs[0]);
}

}  // namespace oarlock::linalg::lapack
