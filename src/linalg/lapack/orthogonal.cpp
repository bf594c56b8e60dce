// QR, eigenvalues and singular values. NaN or infinity makes these routines hang, print or end the process,
// so neither is ever passed to them.

#include <algorithm>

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
  if (!is_finite(a)) return {Status::not_finite, u, s, vh};
  const auto code = static_cast<char>(job);
  int info = worker.call_with_work<Tail::rwork_iwork>(Routine::gesdd, minimum, code, m, n, a.data, m, s.data,
                                                      u.data, u.column_stride, vh.data, vh.column_stride);
  if (info > 0) {
    copy(source, a);
    info = worker.call_with_work<Tail::rwork>(Routine::gesvd, gesvd_minimum(m, n), code, code, m, n, a.data,
                                              m, s.data, u.data, u.column_stride, vh.data, vh.column_stride);
  }
  return {info == 0 ? Status::ok : Status::not_converged, u, s, vh};
}

}  // namespace

Status qr(Worker& worker, const Operands& operands) {
  const Matrix &source = operands.inputs[0], &q = operands.outputs[0];
  const Index m = source.rows, n = source.columns, k = source.shorter_side();
  const Matrix a = worker.matrix(m, std::max(n, q.columns)).first(m, n), taus = worker.matrix(k, 1);
  copy(source, a);
  if (!is_finite(a)) return Status::not_finite;
  worker.call_with_work<Tail::none>(Routine::geqrf, {n}, m, n, a.data, m, taus.data);
  copy_triangle(a, /*upper=*/true, operands.outputs[1]);
  if (!q.is_empty()) {
    worker.call_with_work<Tail::none>(Routine::orgqr, {q.columns}, m, q.columns, k, a.data, m, taus.data);
    copy(a, q);
  }
  return Status::ok;
}

Status eigh(Worker& worker, const Operands& operands) {
  const Matrix& vectors = operands.outputs[1];
  const Index n = operands.inputs[0].rows;
  const WorkSizes minimum = syevd_minimum(worker.dtype(), n, !vectors.is_empty());
  worker.check_fits(Routine::syevd, minimum);
  const Matrix a = worker.matrix(n, n), values = worker.reals(n);
  const bool upper = worker.settings().upper;
  copy_triangle(operands.inputs[0], upper, a);
  if (!is_finite(a)) return Status::not_finite;
  const int info = worker.call_with_work<Tail::sized_rwork_iwork>(
      Routine::syevd, minimum, job_for(vectors), upper ? 'U' : 'L', n, a.data, n, values.data);
  copy(values, operands.outputs[0]);
  copy(a, vectors);
  return info == 0 ? Status::ok : Status::not_converged;
}

Status eig(Worker& worker, const Operands& operands) {
  const Matrix &values = operands.outputs[0], &right = operands.outputs[1], &left = operands.outputs[2];
  const Matrix a = worker.copy_of(operands.inputs[0]);
  if (!is_finite(a)) return Status::not_finite;
  const Index n = a.rows;
  const Matrix vr = worker.matrix(right.rows, right.columns), vl = worker.matrix(left.rows, left.columns);
  const Matrix w = worker.matrix(n, 1), imaginary = worker.reals(n);
  const auto geev = [&](auto... value_arrays) {
    return worker.call_with_work<Tail::rwork>(Routine::geev, geev_minimum(n), job_for(left), job_for(right),
                                              n, a.data, n, value_arrays..., vl.data, vl.column_stride,
                                              vr.data, vr.column_stride);
  };
  if ((is_complex(a.dtype) ? geev(w.data) : geev(w.data, imaginary.data)) > 0) return Status::not_converged;
  if (is_complex(a.dtype)) {
    copy(w, values);
    copy(vr, right);
    copy(vl, left);
  } else {
    for (Index i = 0; i < n; ++i) set(values, i, 0, {get(w, i).real(), get(imaginary, i).real()});
    unpack_pairs(vr, imaginary, right);
    unpack_pairs(vl, imaginary, left);
  }
  return Status::ok;
}

Status svd(Worker& worker, const Operands& operands) {
  const Matrix &u = operands.outputs[0], &vh = operands.outputs[2];
  const SvdJob job = u.is_empty() ? SvdJob::values : u.columns == vh.rows ? SvdJob::thin : SvdJob::full;
  const SingularFactors factors = decompose(worker, operands.inputs[0], job);
  if (factors.status != Status::ok) return factors.status;
  copy(factors.u, u);
  copy(factors.s, operands.outputs[1]);
  copy(factors.vh, vh);
  return Status::ok;
}

Status pinv(Worker& worker, const Operands& operands) {
  const Matrix& output = operands.outputs[0];
  const auto [status, u, s, vh] = decompose(worker, operands.inputs[0], SvdJob::thin);
  if (status != Status::ok) return status;
  const double cutoff = worker.settings().rcond * get(s, 0).real();
  for (Index k = 0; k < s.rows; ++k) {
    const double value = get(s, k).real();
    for (Index i = 0; i < u.rows; ++i) set(u, i, k, value > cutoff ? get(u, i, k) / value : 0);
  }
  const Matrix inverse = worker.matrix(output.rows, output.columns);
  worker.gemm(1, vh, 'C', u, 'C', 0, inverse);
  copy(inverse, output);
  return Status::ok;
}

}  // namespace oarlock::linalg::lapack
