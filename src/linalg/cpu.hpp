#pragma once

#include <atomic>
#include <limits>

#include "core/shapes.hpp"
#include "linalg/problem.hpp"

// The CPU's two paths, and the walk over the batch that they share.

namespace oarlock::linalg {

/// The operands of one matrix of the batch.
struct Operands {
  std::array<Matrix, max_inputs> inputs;
  std::array<Matrix, max_outputs> outputs;
};

class Batch {
 public:
  /// Over the inputs, then the outputs, then the statuses.
  using Walk = LoopNest<max_inputs + max_outputs + 1>;

  explicit Batch(const Problem& problem);

  const Problem& problem() const { return problem_; }
  const Walk& walk() const { return walk_; }
  Index count() const { return walk_.count(); }
  Operands operands(Index position) const;

  /// Whether `finish` has anything to do for a matrix that succeeded.
  bool keeps_statuses() const { return !problem_.statuses.first.is_empty(); }
  /// Records a matrix's outcome, and blanks its results if it failed. Safe from any thread.
  void finish(Index position, Status status);
  std::optional<Failure> first_failure() const;

 private:
  static constexpr Index status_codes = 8;
  static constexpr Index none = std::numeric_limits<Index>::max();

  const Problem& problem_;
  Walk walk_;
  std::atomic<Index> first_failure_ = none;  // position·status_codes + status
};

/// Never depends on the size of the batch, so that a matrix gives the same bits alone and in company.
bool fits_lanes(const Problem& problem);
void run_in_lanes(Batch& batch, const ContextState& context);

void run_on_lapack(Batch& batch, const ContextState& context);

}  // namespace oarlock::linalg
