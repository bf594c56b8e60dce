// QR, eigenvalues and singular values. NaN or infinity makes these routines hang, print or end the process,
// so neither is ever passed to them.

#include <algorithm>
#include <cmath>

#include "linalg/lapack/careful.hpp"
#include "linalg/lapack/worker.hpp"

namespace oarlock::linalg::lapack {
namespace {

char job_for(const Matrix& vectors) { return vectors.is_empty() ? 'N' : 'V'; }

/// Real geev stores a conjugate pair of vectors as the real and the imaginary part of the first.
void unpack_pairs(const Matrix& packed, const Matrix& imaginary_values, const Matrix& vectors) {
  for (Index j = 0; j < vectors.columns; ++j) {
    const bool is_pair = j + 1 < vectors.columns && get(imaginary_values, j) != 0.0;
    for (Index i = 0; i < vectors.rows; ++i) {
      const Number element(get(packed, i, j).real(), is_pair ? get(packed, i, j + 1).real() : 0);
      set(vectors, i, j, element);
      if (is_pair) set(vectors, i, j + 1, std::conj(element));
    }
    if (is_pair) ++j;
  }
}

struct SingularFactors {
  Status status;
  Matrix u, s, vh;
  int exponent = 0;  ///< s is still scaled by 2 to this power.
};

SingularFactors decompose(Worker& worker, const Matrix& source, SvdJob job) {
  const Index m = source.rows, n = source.columns, k = source.shorter_side();
  const WorkSizes minimum = gesdd_minimum(source.dtype, m, n, job);
  worker.check_fits(Routine::gesdd, minimum);
  const Matrix a = worker.copy_of(source);
  const Matrix u =
      job == SvdJob::values ? worker.matrix(0, 0) : worker.matrix(m, job == SvdJob::full ? m : k);
  const Matrix vh =
      job == SvdJob::values ? worker.matrix(0, 0) : worker.matrix(job == SvdJob::full ? n : k, n);
  const Matrix s = worker.reals(k);
  const std::optional<int> exponent = scale_into_range(a);
  if (!exponent) return {Status::not_finite, u, s, vh};
  const auto code = static_cast<char>(job);
  int info = worker.call_with_work<Tail::rwork_iwork>(Routine::gesdd, minimum, code, m, n, a.data, m, s.data,
                                                      u.data, u.column_stride, vh.data, vh.column_stride);
  if (info > 0) {
    copy(source, a);
    scale_into_range(a);
    info = worker.call_with_work<Tail::rwork>(Routine::gesvd, gesvd_minimum(m, n), code, code, m, n, a.data,
                                              m, s.data, u.data, u.column_stride, vh.data, vh.column_stride);
  }
  return {info == 0 ? Status::ok : Status::not_converged, u, s, vh, *exponent};
}

/// The lower triangle of a Hermitian matrix, from the triangle that the settings name.
void read_lower(const Worker& worker, const Matrix& source, const Matrix& a) {
  copy_triangle(worker.settings().upper ? source.t() : source, /*upper=*/false, a);
  if (!is_complex(a.dtype)) return;
  if (worker.settings().upper) conjugate(a);
  for (Index i = 0; i < a.rows; ++i) set(a, i, i, get(a, i, i).real());
}

/// sterf works with the squares of the off-diagonal. Beside a diagonal of zeros nothing looks negligible to
/// it, and it goes on until they underflow and its rotations are wrong. So it runs in f64, without those that
/// are.
int find_values(Worker& worker, const Matrix& a, const Matrix& values) {
  const Index n = a.rows;
  const Matrix beside = worker.reals(n), taus = worker.matrix(n, 1), d = worker.doubles(n),
               e = worker.doubles(n);
  fill(beside, 0);
  worker.call_with_work<Tail::none>(Routine::sytrd, {}, 'L', n, a.data, n, values.data, beside.data,
                                    taus.data);
  copy(values, d);
  copy(beside, e);
  const double size = std::max(largest_part(d), largest_part(e));
  const int exponent = size > 0 ? std::ilogb(size) : 0;
  scale_by_power_of_two(d, -exponent);
  scale_by_power_of_two(e, -exponent);
  const double epsilon = epsilon_of(DType::f64);
  for (Index i = 0; i < n; ++i) {
    if (std::abs(get(e, i).real()) < epsilon * epsilon) set(e, i, 0, 0);
  }
  const int info = worker.call_in(DType::f64, Routine::sterf, n, d.data, e.data);
  scale_by_power_of_two(d, exponent);
  copy(d, values);
  return info;
}

/// From the lower triangle of a, which the vectors overwrite if they are wanted.
Status diagonalize(Worker& worker, const Matrix& a, const Matrix& output_values, bool wants_vectors) {
  const Index n = a.rows;
  const std::optional<int> exponent = scale_into_range(a);
  if (!exponent) return Status::not_finite;
  const Matrix values = worker.reals(n);
  const int info = wants_vectors ? worker.call_with_work<Tail::sized_rwork_iwork>(
                                       Routine::syevd, syevd_minimum(a.dtype, n, true), 'V', 'L', n, a.data,
                                       n, values.data)
                                 : find_values(worker, a, values);
  scale_by_power_of_two(values, -*exponent);
  copy(values, output_values);
  return info == 0 ? Status::ok : Status::not_converged;
}

Matrix room_to_diagonalize(const Worker& worker, const Operands& operands) {
  const Index n = operands.inputs[0].rows;
  worker.check_fits(Routine::syevd, syevd_minimum(worker.dtype(), n, !operands.outputs[1].is_empty()));
  return worker.matrix(n, n);
}

}  // namespace

Status qr(Worker& worker, const Operands& operands) {
  const Matrix &source = operands.inputs[0], &q = operands.outputs[0];
  const Index m = source.rows, n = source.columns, k = source.shorter_side();
  const Matrix a = worker.matrix(m, std::max(n, q.columns)).first(m, n), taus = worker.matrix(k, 1);
  copy(source, a);
  // Each column has its own scale, so that a tiny one is as accurate as a large one.
  const Matrix exponents = worker.integers(n);
  for (Index j = 0; j < n; ++j) {
    const std::optional<int> exponent = scale_into_range(a.block(0, j, m, 1));
    if (!exponent) return Status::not_finite;
    set(exponents, j, 0, *exponent);
  }
  worker.call_with_work<Tail::none>(Routine::geqrf, {n}, m, n, a.data, m, taus.data);
  for (Index j = 0; j < n; ++j)
    scale_by_power_of_two(a.block(0, j, std::min(j + 1, m), 1), -static_cast<int>(get(exponents, j).real()));
  copy_triangle(a, /*upper=*/true, operands.outputs[1]);
  if (!q.is_empty()) {
    worker.call_with_work<Tail::none>(Routine::orgqr, {q.columns}, m, q.columns, k, a.data, m, taus.data);
    copy(a, q);
  }
  return Status::ok;
}

Status eigh(Worker& worker, const Operands& operands) {
  const Matrix &vectors = operands.outputs[1], a = room_to_diagonalize(worker, operands);
  read_lower(worker, operands.inputs[0], a);
  const Status status = diagonalize(worker, a, operands.outputs[0], !vectors.is_empty());
  copy(a, vectors);
  return status;
}

/// With b = Uᴴ·U, the vectors are U⁻¹ times those of U⁻ᴴ·a·U⁻¹.
Status generalized_eigh(Worker& worker, const Operands& operands) {
  const Matrix &vectors = operands.outputs[1], a = room_to_diagonalize(worker, operands);
  const Matrix factor = worker.matrix(a.rows, a.rows), half = worker.matrix(a.rows, a.rows);
  read_lower(worker, operands.inputs[1], a);
  conjugate(a);
  const Status definiteness = factor_positive_definite(worker, a.t(), factor);
  read_lower(worker, operands.inputs[0], half);
  if (!is_finite(half)) return Status::not_finite;
  if (definiteness != Status::ok) return definiteness;
  for (Index j = 1; j < a.rows; ++j) {
    copy(half.block(j, 0, 1, j).t(), half.block(0, j, j, 1));
    conjugate(half.block(0, j, j, 1));
  }
  const Triangular u{factor, /*upper=*/true};
  worker.solve(u.h(), half);
  copy(half.t(), a);
  conjugate(a);
  worker.solve(u.h(), a);
  const Status status = diagonalize(worker, a, operands.outputs[0], !vectors.is_empty());
  if (status == Status::ok && !vectors.is_empty()) worker.solve(u, a);
  copy(a, vectors);
  return status;
}

Status eig(Worker& worker, const Operands& operands) {
  const Matrix &values = operands.outputs[0], &right = operands.outputs[1], &left = operands.outputs[2];
  const Matrix a = worker.copy_of(operands.inputs[0]);
  const std::optional<int> exponent = scale_into_range(a);
  if (!exponent) return Status::not_finite;
  const Index n = a.rows;
  const Matrix vr = worker.matrix(right.rows, right.columns), vl = worker.matrix(left.rows, left.columns);
  const Matrix w = worker.matrix(n, 1), imaginary = worker.reals(n);
  const auto geev = [&](auto... value_arrays) {
    return worker.call_with_work<Tail::rwork>(Routine::geev, geev_minimum(n), job_for(left), job_for(right),
                                              n, a.data, n, value_arrays..., vl.data, vl.column_stride,
                                              vr.data, vr.column_stride);
  };
  if ((is_complex(a.dtype) ? geev(w.data) : geev(w.data, imaginary.data)) > 0) return Status::not_converged;
  scale_by_power_of_two(w, -*exponent);
  if (is_complex(a.dtype)) {
    copy(w, values);
    copy(vr, right);
    copy(vl, left);
  } else {
    unpack_pairs(vr, imaginary, right);
    unpack_pairs(vl, imaginary, left);
    scale_by_power_of_two(imaginary, -*exponent);
    for (Index i = 0; i < n; ++i) set(values, i, 0, {get(w, i).real(), get(imaginary, i).real()});
  }
  return Status::ok;
}

Status svd(Worker& worker, const Operands& operands) {
  const Matrix &u = operands.outputs[0], &vh = operands.outputs[2];
  const SvdJob job = u.is_empty() ? SvdJob::values : u.columns == vh.rows ? SvdJob::thin : SvdJob::full;
  const SingularFactors factors = decompose(worker, operands.inputs[0], job);
  if (factors.status != Status::ok) return factors.status;
  scale_by_power_of_two(factors.s, -factors.exponent);
  copy(factors.u, u);
  copy(factors.s, operands.outputs[1]);
  copy(factors.vh, vh);
  return Status::ok;
}

Status pinv(Worker& worker, const Operands& operands) {
  const auto [status, u, s, vh, exponent] = decompose(worker, operands.inputs[0], SvdJob::thin);
  if (status != Status::ok) return status;
  const double cutoff = worker.settings().rcond * get(s, 0).real();
  const Matrix smaller = u.rows <= vh.columns ? u : vh.t();
  for (Index k = 0; k < s.rows; ++k) {
    const double value = get(s, k).real();
    for (Index i = 0; i < smaller.rows; ++i)
      set(smaller, i, k, value > cutoff ? get(smaller, i, k) / value : 0);
  }
  // The adjoint of a row-major output is column-major, but for its conjugation.
  const Matrix output = operands.outputs[0].t();
  const Matrix adjoint = worker.can_pass(output) ? output : worker.matrix(output.rows, output.columns);
  worker.multiply(u, vh, adjoint);
  conjugate(adjoint);
  scale_by_power_of_two(adjoint, exponent);
  if (adjoint.data != output.data) copy(adjoint, output);
  return Status::ok;
}

}  // namespace oarlock::linalg::lapack
