#pragma once

#include <atomic>
#include <limits>

#include "core/shapes.hpp"
#include "linalg/problem.hpp"
#include "linalg/workspace.hpp"

// The walk over a batch that all of the CPU's paths share.

namespace oarlock::linalg {

/// The operands of one matrix of the batch.
struct Operands {
  std::array<Matrix, max_inputs> inputs;
  std::array<Matrix, max_outputs> outputs;
};

class Batch {
 public:
  /// Over the inputs, the outputs, the statuses, and last the row-major position.
  using Walk = LoopNest<max_inputs + max_outputs + 2>;

  /// If at least `least_family` systems share each matrix, they are walked one after another.
  Batch(const Problem& problem, Index least_family);

  const Problem& problem() const { return problem_; }
  const Walk& walk() const { return walk_; }
  Index count() const { return walk_.count(); }
  /// The walk is made of families of this many systems, which differ only in their right-hand sides.
  Index family_size() const { return family_size_; }
  Operands operands(Index step) const;

  /// Whether `finish` has anything to do for a matrix that succeeded.
  bool keeps_statuses() const { return !problem_.statuses.first.is_empty(); }
  /// Records a matrix's outcome, and blanks its results if it failed. Safe from any thread.
  void finish(Index step, Status status);
  std::optional<Failure> first_failure() const;

 private:
  static constexpr int status_operand = max_inputs + max_outputs;
  static constexpr Index status_codes = 8;
  static constexpr Index none = std::numeric_limits<Index>::max();

  const Problem& problem_;
  Walk walk_;
  Index family_size_ = 1;
  std::atomic<Index> first_failure_ = none;  // position·status_codes + status
};

/// Some right-hand sides of a family, seen as the columns of one matrix: the same columns of each member.
struct Sides {
  Index width() const { return members * columns; }
  void gather(const Matrix& to) const;
  /// Into the first output.
  void scatter(const Matrix& from) const;

  Batch& batch;
  Index first_member, members;
  Index first_column, columns;
};

/// The systems that share one matrix. Operations with no right-hand side have families of one.
class Family {
 public:
  Family(Batch& batch, Index index)
      : batch_(batch), first_(index * batch.family_size()), operands_(batch.operands(first_)) {}

  const Settings& settings() const { return batch_.problem().settings; }
  /// Of the first member.
  const Operands& operands() const { return operands_; }
  const Matrix& input(int index) const { return operands_.inputs[index]; }
  const Matrix& output(int index) const { return operands_.outputs[index]; }

  /// The right-hand sides, in parts of up to `width` columns.
  Index parts(Index width) const;
  Sides part(Index width, Index index) const;

  void finish(Status status) const;

 private:
  Index columns() const { return input(batch_.problem().sides_input()).columns; }

  Batch& batch_;
  Index first_;
  Operands operands_;
};

/// Finishes each family in [begin, end) with the status that `compute(workspace, family)` returns.
template <class Compute>
void for_each_family(Batch& batch, Index begin, Index end, const Compute& compute) {
  Workspace workspace;
  for (Index index = begin; index < end; ++index) {
    const Workspace::Scope scope(workspace);
    const Family family(batch, index);
    family.finish(compute(workspace, family));
  }
}

}  // namespace oarlock::linalg
