#include "linalg/batch.hpp"

#include <utility>

namespace oarlock::linalg {
namespace {

Matrix shifted(Matrix matrix, Index offset) {
  matrix.data = advance(matrix.data, offset * bytes_of(matrix.dtype));
  return matrix;
}

bool only_moves_sides(const Problem& problem, int axis) {
  const int sides = problem.sides_input();
  for (int i = 0; i < sides; ++i) {
    if (problem.inputs[i].batch_strides[axis] != 0) return false;
  }
  return sides > 0;
}

/// Calls `visit(part, column)` for parts of an operand of `sides`, each with the column at which it belongs.
template <class Visit>
void for_each_part(const Sides& sides, const Matrix& first, int operand, const Visit& visit) {
  const Batch::Walk& walk = sides.batch.walk();
  const Index stride = walk.inner_stride()[operand];
  Index column = 0;
  walk.for_each_run(
      sides.first_member, sides.first_member + sides.members, [&](const auto& offsets, Index count) {
        Matrix part =
            shifted(first, offsets[operand]).block(0, sides.first_column, first.rows, sides.columns);
        if (sides.columns == 1) {
          part.columns = std::exchange(count, 1);
          part.column_stride = stride;
        }
        for (Index i = 0; i < count; ++i, column += part.columns) visit(shifted(part, i * stride), column);
      });
}

}  // namespace

Batch::Batch(const Problem& problem, Index least_family) : problem_(problem) {
  Dims positions = problem.batch;
  for (Index axis = positions.size(), stride = 1; axis-- > 0; stride *= problem.batch[axis]) {
    positions[axis] = stride;
    if (only_moves_sides(problem, axis)) family_size_ *= problem.batch[axis];
  }
  if (family_size_ < least_family) family_size_ = 1;
  for (const bool is_within_family : {false, true}) {
    for (int axis = 0; axis < problem.batch.size(); ++axis) {
      if ((family_size_ > 1 && only_moves_sides(problem, axis)) != is_within_family) continue;
      Walk::Offsets step;
      for (int i = 0; i < max_inputs; ++i) step[i] = problem.inputs[i].batch_strides[axis];
      for (int i = 0; i < max_outputs; ++i) step[max_inputs + i] = problem.outputs[i].batch_strides[axis];
      step[status_operand] = problem.statuses.batch_strides[axis];
      step.back() = positions[axis];
      walk_.add_inner_axis(problem.batch[axis], step);
    }
  }
}

Operands Batch::operands(Index step) const {
  const Walk::Offsets offsets = walk_.offsets(step);
  Operands result;
  for (int i = 0; i < max_inputs; ++i) result.inputs[i] = shifted(problem_.inputs[i].first, offsets[i]);
  for (int i = 0; i < max_outputs; ++i)
    result.outputs[i] = shifted(problem_.outputs[i].first, offsets[max_inputs + i]);
  return result;
}

void Batch::finish(Index step, Status status) {
  if (keeps_statuses())
    static_cast<std::int32_t*>(problem_.statuses.first.data)[walk_.offsets(step)[status_operand]] =
        static_cast<std::int32_t>(status);
  if (status == Status::ok) return;
  for (const Matrix& output : operands(step).outputs) fill_with_nan(output);
  const Index failure = walk_.offsets(step).back() * status_codes + static_cast<Index>(status);
  Index first = first_failure_.load();
  while (failure < first && !first_failure_.compare_exchange_weak(first, failure)) {
  }
}

std::optional<Failure> Batch::first_failure() const {
  const Index first = first_failure_.load();
  if (first == none) return {};
  return Failure{first / status_codes, static_cast<Status>(first % status_codes)};
}

void Sides::gather(const Matrix& to) const {
  const int input = batch.problem().sides_input();
  for_each_part(*this, batch.problem().inputs[input].first, input, [&](const Matrix& part, Index column) {
    copy(part, to.block(0, column, part.rows, part.columns));
  });
}

void Sides::scatter(const Matrix& from) const {
  for_each_part(*this, batch.problem().outputs[0].first, max_inputs, [&](const Matrix& part, Index column) {
    copy(from.block(0, column, part.rows, part.columns), part);
  });
}

Index Family::parts(Index width) const {
  if (columns() > width) return batch_.family_size() * ceil_div(columns(), width);
  return ceil_div(batch_.family_size(), width / std::max<Index>(columns(), 1));
}

Sides Family::part(Index width, Index index) const {
  if (columns() > width) {
    const Index each = ceil_div(columns(), width), column = index % each * width;
    return {batch_, first_ + index / each, 1, column, std::min(width, columns() - column)};
  }
  const Index members = width / std::max<Index>(columns(), 1), skipped = index * members;
  return {batch_, first_ + skipped, std::min(members, batch_.family_size() - skipped), 0, columns()};
}

void Family::finish(Status status) const {
  if (status == Status::ok && !batch_.keeps_statuses()) return;
  for (Index member = 0; member < batch_.family_size(); ++member) batch_.finish(first_ + member, status);
}

}  // namespace oarlock::linalg
