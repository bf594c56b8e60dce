// Feeds small real matrices to the kernels that give each a SIMD lane.

#include <algorithm>

#include "core/memory.hpp"
#include "kernels/lane_kernels.hpp"
#include "linalg/cpu.hpp"
#include "threads/parallel.hpp"

namespace oarlock::linalg {
namespace {

using kernels::LaneGroup;
using kernels::LaneKernelsOfType;
using kernels::LaneOperand;

struct LanePlan {
  kernels::LaneKernel LaneKernelsOfType::*kernel = nullptr;
  /// The longest side of a at which the kernel still beats LAPACK.
  Index max_order = 0;
  /// Roughly, the vector operations for each element of a and each step of the algorithm.
  double cost = 1;
};

LanePlan plan_for(Operation operation) {
  using Kernels = LaneKernelsOfType;
  switch (operation) {
    case Operation::lu_factor: return {&Kernels::lu_factor, 32};
    case Operation::lu_solve: return {&Kernels::lu_solve, 32};
    case Operation::lu_inv: return {&Kernels::lu_inv, 32};
    case Operation::solve: return {&Kernels::solve, 32};
    case Operation::inv: return {&Kernels::inv, 32};
    case Operation::det: return {&Kernels::det, 32};
    case Operation::slogdet: return {&Kernels::slogdet, 32};
    case Operation::cholesky: return {&Kernels::cholesky, 32};
    case Operation::cholesky_solve: return {&Kernels::cholesky_solve, 32};
    case Operation::solve_triangular: return {&Kernels::solve_triangular, 32};
    case Operation::qr: return {&Kernels::qr, 32, 2};
    case Operation::eigh: return {&Kernels::eigh, 32, 8};
    case Operation::svd: return {&Kernels::svd, 32, 16};
    case Operation::pinv: return {&Kernels::pinv, 32, 16};
    default: return {};
  }
}

constexpr Index max_right_hand_sides = 64;

Index longest_side(const Problem& problem) {
  Index longest = 0;
  for (const Stack& input : problem.inputs) longest = std::max(longest, input.first.longer_side());
  return longest;
}

/// One thread's group of lanes, which moves along the batch.
class LaneFeeder {
 public:
  LaneFeeder(const Batch& batch, int lanes)
      : batch_(batch),
        lanes_(lanes),
        scratch_(
            kernels::lane_scratch_bytes(batch.problem().a().longer_side(), longest_side(batch.problem()))) {
    const Problem& problem = batch.problem();
    for (int i = 0; i < max_inputs; ++i) connect(problem.inputs[i].first, i, group_.inputs[i]);
    for (int i = 0; i < std::ssize(group_.outputs); ++i)
      connect(problem.outputs[i].first, max_inputs + i, group_.outputs[i]);
    group_.upper = problem.settings.upper;
    group_.unit_diagonal = problem.settings.unit_diagonal;
    group_.rcond = problem.settings.rcond;
    group_.scratch = scratch_.data();
  }

  /// Spare lanes repeat the last matrix, and so write the same results to the same place.
  LaneGroup& aim_at(Index begin, Index count) {
    Index filled = 0;
    batch_.walk().for_each_run(begin, begin + count, [&](const auto& offsets, Index length) {
      for (int i = 0; i < feed_count_; ++i) {
        const Feed& feed = feeds_[i];
        void* matrix = advance(feed.first, offsets[feed.index] * feed.element_bytes);
        const Index step = batch_.walk().inner_stride()[feed.index] * feed.element_bytes;
        for (Index lane = filled, end = lanes_; lane < end; ++lane)
          feed.operand->matrices[lane] = advance(matrix, std::min(lane - filled, length - 1) * step);
      }
      filled += length;
    });
    group_.statuses = {};
    return group_;
  }

 private:
  struct Feed {
    LaneOperand* operand;
    void* first;
    Index element_bytes;
    int index;
  };

  void connect(const Matrix& matrix, int index, LaneOperand& operand) {
    if (matrix.rows == 0) return;
    operand.rows = matrix.rows;
    operand.columns = matrix.columns;
    operand.row_stride = matrix.row_stride;
    operand.column_stride = matrix.column_stride;
    feeds_[feed_count_++] = {&operand, matrix.data, bytes_of(matrix.dtype), index};
  }

  const Batch& batch_;
  Index lanes_;
  Scratch scratch_;
  LaneGroup group_;
  std::array<Feed, max_inputs + max_outputs> feeds_;
  int feed_count_ = 0;
};

}  // namespace

bool fits_lanes(const Problem& problem, Isa) {
  return is_f32_or_f64(problem.a().dtype) &&
         problem.a().longer_side() <= plan_for(problem.operation).max_order &&
         longest_side(problem) <= max_right_hand_sides;
}

void run_in_lanes(Batch& batch, const ContextState& context) {
  const Matrix& a = batch.problem().a();
  const kernels::LaneKernels& all_kernels = kernels::lane_kernels(context.isa);
  const LaneKernelsOfType& kernels = a.dtype == DType::f32 ? all_kernels.f32 : all_kernels.f64;
  const LanePlan plan = plan_for(batch.problem().operation);
  const double work = plan.cost * static_cast<double>(ceil_div(batch.count(), kernels.lanes)) *
                      static_cast<double>((a.rows + 4) * (a.columns + 4) * (a.shorter_side() + 4));
  parallel_ranges(context, threads_for(context, work, 15'000), batch.count(), kernels.lanes,
                  [&](Index begin, Index end) {
                    LaneFeeder feeder(batch, kernels.lanes);
                    for (; begin < end; begin += kernels.lanes) {
                      const Index count = std::min<Index>(kernels.lanes, end - begin);
                      LaneGroup& group = feeder.aim_at(begin, count);
                      (kernels.*plan.kernel)(group);
                      for (Index lane = 0; lane < count; ++lane) {
                        if (group.statuses[lane] != Status::ok || batch.keeps_statuses())
                          batch.finish(begin + lane, group.statuses[lane]);
                      }
                    }
                  });
}

}  // namespace oarlock::linalg
