#include "linalg/cpu.hpp"

#include "core/text.hpp"

namespace oarlock::linalg {
namespace {

Matrix shifted(Matrix matrix, Index offset) {
  matrix.data = advance(matrix.data, offset * bytes_of(matrix.dtype));
  return matrix;
}

void check_pivots(const Batch& batch) {
  const Matrix& first = batch.problem().inputs[1].first;
  for (Index position = 0; position < batch.count(); ++position) {
    const auto* pivots = static_cast<const std::int32_t*>(first.data) + batch.walk().offsets(position)[1];
    for (Index i = 0; i < first.rows; ++i) {
      const Index pivot = pivots[i * first.row_stride];
      if (pivot < i || pivot >= first.rows) {
        fail(ErrorCode::out_of_range, "{}: pivot {} of matrix {} is {} but must be from {} to {}",
             batch.problem().name, i, position, pivot, i, first.rows - 1);
      }
    }
  }
}

/// What is left to say about a matrix with no elements.
void solve_empty(Operation operation, const Operands& operands) {
  const auto& [inputs, outputs] = operands;
  for (const Matrix& output : outputs) {
    if (operation == Operation::qr || operation == Operation::svd) {
      set_identity(output);
    } else {
      fill(output, 0);
    }
  }
  if (operation == Operation::det || operation == Operation::slogdet) fill(outputs[0], 1);
  if (operation == Operation::lstsq) {
    const Matrix &b = inputs[1], &residuals = outputs[1];
    for (Index j = 0; j < residuals.rows; ++j) set(residuals, j, 0, sum_of_squares(b.block(0, j, b.rows, 1)));
  }
}

}  // namespace

Batch::Batch(const Problem& problem) : problem_(problem) {
  for (int axis = 0; axis < problem.batch.size(); ++axis) {
    Walk::Offsets step;
    for (int i = 0; i < max_inputs; ++i) step[i] = problem.inputs[i].batch_strides[axis];
    for (int i = 0; i < max_outputs; ++i) step[max_inputs + i] = problem.outputs[i].batch_strides[axis];
    step.back() = problem.statuses.batch_strides[axis];
    walk_.add_inner_axis(problem.batch[axis], step);
  }
}

Operands Batch::operands(Index position) const {
  const Walk::Offsets offsets = walk_.offsets(position);
  Operands result;
  for (int i = 0; i < max_inputs; ++i) result.inputs[i] = shifted(problem_.inputs[i].first, offsets[i]);
  for (int i = 0; i < max_outputs; ++i)
    result.outputs[i] = shifted(problem_.outputs[i].first, offsets[max_inputs + i]);
  return result;
}

void Batch::finish(Index position, Status status) {
  if (keeps_statuses())
    static_cast<std::int32_t*>(problem_.statuses.first.data)[walk_.offsets(position).back()] =
        static_cast<std::int32_t>(status);
  if (status == Status::ok) return;
  for (const Matrix& output : operands(position).outputs) fill_with_nan(output);
  const Index failure = position * status_codes + static_cast<Index>(status);
  Index first = first_failure_.load();
  while (failure < first && !first_failure_.compare_exchange_weak(first, failure)) {
  }
}

std::optional<Failure> Batch::first_failure() const {
  const Index first = first_failure_.load();
  if (first == none) return {};
  return Failure{first / status_codes, static_cast<Status>(first % status_codes)};
}

std::optional<Failure> run_on_cpu(const Problem& problem, const ContextState& context) {
  Batch batch(problem);
  if (problem.operation == Operation::lu_solve || problem.operation == Operation::lu_inv) check_pivots(batch);
  if (problem.a().is_empty()) {
    for (Index position = 0; position < batch.count(); ++position) {
      solve_empty(problem.operation, batch.operands(position));
      batch.finish(position, Status::ok);
    }
  } else if (fits_lanes(problem)) {
    run_in_lanes(batch, context);
  } else {
    run_on_lapack(batch, context);
  }
  return batch.first_failure();
}

}  // namespace oarlock::linalg
