#include "linalg/cpu.hpp"

#include "core/text.hpp"

namespace oarlock::linalg {
namespace {

void check_pivots(const Problem& problem) {
  const Matrix& first = problem.inputs[1].first;
  const LoopNest<1> walk(problem.batch, {&problem.inputs[1].batch_strides});
  for (Index position = 0; position < walk.count(); ++position) {
    if (walk.inner_stride()[0] == 0 && position % walk.inner_length() > 0) continue;
    const auto* pivots = static_cast<const std::int32_t*>(first.data) + walk.offsets(position)[0];
    for (Index i = 0; i < first.rows; ++i) {
      const Index pivot = pivots[i * first.row_stride];
      if (pivot < i || pivot >= first.rows) {
        fail(ErrorCode::out_of_range, "{}: pivot {} of matrix {} is {} but must be from {} to {}",
             problem.name, i, position, pivot, i, first.rows - 1);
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

void run_empty(Batch& batch) {
  for (Index step = 0; step < batch.count(); ++step) {
    solve_empty(batch.problem().operation, batch.operands(step));
    batch.finish(step, Status::ok);
  }
}

}  // namespace

double work_of_a_family(const Batch& batch) {
  const Problem& problem = batch.problem();
  const Matrix& a = problem.a();
  const auto padded = [](Index size) { return static_cast<double>(size) + 8; };
  const Index sides = std::max(problem.inputs[1].first.columns, problem.inputs[2].first.columns);
  return padded(a.rows) * padded(a.columns) * padded(a.shorter_side() + sides * batch.family_size());
}

std::optional<Failure> run_on_cpu(const Problem& problem, const Context& context) {
  if (problem.operation == Operation::lu_solve || problem.operation == Operation::lu_inv)
    check_pivots(problem);
  const ContextState& state = state_of(context);
  const std::string& lapack = state.options.lapack;
  const bool names_lapack = lapack.empty() ? !state.is_native : lapack != "native";
  const bool takes_lanes = fits_lanes(problem, names_lapack);
  Batch batch(problem, takes_lanes ? least_family_in_lanes : 2);
  if (problem.a().is_empty()) {
    run_empty(batch);
  } else if (takes_lanes) {
    run_in_lanes(batch, state);
  } else if (!names_lapack && fits_blocks(problem)) {
    run_in_blocks(batch, context);
  } else {
    run_on_lapack(batch, state);
  }
  return batch.first_failure();
}

}  // namespace oarlock::linalg
