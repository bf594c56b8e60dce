// The four least-squares drivers, brought to one meaning of rcond.

#include <algorithm>
#include <cmath>
#include <limits>

#include "linalg/lapack/careful.hpp"
#include "linalg/lapack/worker.hpp"

namespace oarlock::linalg::lapack {
namespace {

/// The diagonal of a triangular factor bounds its singular values from inside, so this is never a false
/// alarm.
bool lacks_full_rank(const Matrix& triangle, double rcond) {
  double smallest = std::numeric_limits<double>::infinity(), largest = 0;
  for (Index i = 0; i < triangle.shorter_side(); ++i) {
    smallest = std::min(smallest, std::abs(get(triangle, i, i)));
    largest = std::max(largest, std::abs(get(triangle, i, i)));
  }
  return smallest <= rcond * largest;
}

/// Overwrites `x`, which enters as b, with the solution. Gives `rank` and `values` if the driver has them.
Status run_driver(Worker& worker, const Matrix& a, const Matrix& x, const Matrix& rank,
                  const Matrix& values) {
  const Index m = a.rows, n = a.columns;
  const LstsqDriver driver = worker.settings().driver;
  const WorkSizes minimum = least_squares_minimum(a.dtype, driver, m, n, x.columns);
  // gelsd reads 0 and 1 as a request for its own default, and gelsy keeps a zero column at 0.
  const double tiny = real_type_of(a.dtype) == DType::f32 ? std::numeric_limits<float>::min()
                                                          : std::numeric_limits<double>::min();
  const Matrix rcond = worker.reals(1);
  set(rcond, 0, 0, std::max(worker.settings().rcond, tiny));
  int info = 0;
  if (driver == LstsqDriver::gels) {
    info = worker.call_with_work<Tail::none>(Routine::gels, minimum, 'N', m, n, x.columns, a.data, m, x.data,
                                             x.column_stride);
    return info > 0 || lacks_full_rank(a, worker.settings().rcond) ? Status::singular : Status::ok;
  }
  if (driver == LstsqDriver::gelsy) {
    const Matrix leading_columns = worker.integers(n);
    fill(leading_columns, 0);
    worker.call_with_work<Tail::rwork>(Routine::gelsy, minimum, m, n, x.columns, a.data, m, x.data,
                                       x.column_stride, leading_columns.data, rcond.data, rank.data);
  } else if (driver == LstsqDriver::gelss) {
    info = worker.call_with_work<Tail::rwork>(Routine::gelss, minimum, m, n, x.columns, a.data, m, x.data,
                                              x.column_stride, values.data, rcond.data, rank.data);
  } else {
    info =
        worker.call_with_work<Tail::rwork_iwork>(Routine::gelsd, minimum, m, n, x.columns, a.data, m, x.data,
                                                 x.column_stride, values.data, rcond.data, rank.data);
  }
  if (get(rcond, 0).real() >= 1) {
    fill(x, 0);
    fill(rank, 0);
  }
  return info == 0 ? Status::ok : Status::not_converged;
}

}  // namespace

Status lstsq(Worker& worker, const Operands& operands) {
  const Matrix &source = operands.inputs[0], &b = operands.inputs[1];
  const auto& [solution, residuals, rank, singular_values] = operands.outputs;
  const Matrix a = worker.copy_of(source);
  // With no right-hand side gelsd ends the process, so it gets a column of zeros.
  const Matrix x = worker.matrix(a.longer_side(), std::max<Index>(b.columns, 1));
  fill(x, 0);
  copy(b, x.first(b.rows, b.columns));
  const std::optional<int> exponent = scale_into_range(a);
  if (!exponent || !is_finite(x)) return Status::not_finite;
  const Matrix exponents = worker.integers(b.columns);
  for (Index j = 0; j < b.columns; ++j)
    set(exponents, j, 0, scale_into_range(x.block(0, j, b.rows, 1)).value_or(0));
  const auto exponent_of = [&](Index j) { return static_cast<int>(get(exponents, j).real()); };
  const Matrix difference = worker.copy_of(x.first(residuals.is_empty() ? 0 : b.rows, b.columns));

  const Matrix found_rank = worker.integers(1), values = worker.reals(a.shorter_side());
  const Status status = run_driver(worker, a, x, found_rank, values);
  if (status != Status::ok) return status;
  if (!residuals.is_empty()) {
    // The drivers leave residuals behind only at full rank, which a batch cannot promise for all.
    copy(source, a);
    scale_by_power_of_two(a, *exponent);
    worker.gemm(-1, a, x, 1, difference);
    for (Index j = 0; j < b.columns; ++j)
      set(residuals, j, 0,
          std::ldexp(sum_of_squares(difference.block(0, j, b.rows, 1)), -2 * exponent_of(j)));
  }
  for (Index j = 0; j < b.columns; ++j)
    scale_by_power_of_two(x.block(0, j, a.columns, 1), *exponent - exponent_of(j));
  copy(x, solution);
  copy(found_rank, rank);
  if (!singular_values.is_empty()) scale_by_power_of_two(values, -*exponent);
  copy(values, singular_values);
  return Status::ok;
}

}  // namespace oarlock::linalg::lapack
