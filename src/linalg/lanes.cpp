// Feeds small real matrices to the kernels that give each a SIMD lane.

#include <algorithm>
#include <span>

#include "core/memory.hpp"
#include "kernels/lane_kernels.hpp"
#include "linalg/cpu.hpp"
#include "threads/parallel.hpp"

namespace oarlock::linalg {
namespace {

using kernels::LaneGroup;
using kernels::LaneKernel;
using kernels::LaneKernelsOfType;
using kernels::LaneOperand;

struct LanePlan {
  LaneKernel LaneKernelsOfType::*kernel = nullptr;
  /// Roughly, the vector operations for each element of a and each step of the algorithm.
  double cost = 1;
};

LanePlan plan_for(Operation operation) {
  using Kernels = LaneKernelsOfType;
  switch (operation) {
    case Operation::lu_factor: return {&Kernels::lu_factor};
    case Operation::lu_solve: return {&Kernels::lu_solve};
    case Operation::lu_inv: return {&Kernels::lu_inv};
    case Operation::solve: return {&Kernels::solve};
    case Operation::inv: return {&Kernels::inv};
    case Operation::det: return {&Kernels::det};
    case Operation::slogdet: return {&Kernels::slogdet};
    case Operation::cholesky: return {&Kernels::cholesky};
    case Operation::cholesky_solve: return {&Kernels::cholesky_solve};
    case Operation::solve_triangular: return {&Kernels::solve_triangular};
    case Operation::qr: return {&Kernels::qr, 2};
    case Operation::eigh: return {&Kernels::eigh, 8};
    case Operation::svd: return {&Kernels::svd, 16};
    case Operation::pinv: return {&Kernels::pinv, 16};
    default: return {};
  }
}

/// A lone matrix costs as much as a group. Here it takes up to twice LAPACK's time, and a full group a half
/// to a fifth. By order 64 the loss is as large as the gain.
constexpr Index max_order = 48;
constexpr Index max_right_hand_sides = 64;

/// AVX2 gives the same bits as AVX-512, and is quicker for a batch that fits in its lanes.
const LaneKernelsOfType& kernels_for(Isa isa, DType dtype, Index count) {
  if (isa == Isa::avx512 && count <= 32 / bytes_of(dtype)) isa = Isa::avx2;
  return dtype == DType::f32 ? kernels::lane_kernels(isa).f32 : kernels::lane_kernels(isa).f64;
}

Index longest_side(const Problem& problem) {
  Index longest = 0;
  for (const Stack& input : problem.inputs) longest = std::max(longest, input.first.longer_side());
  return longest;
}

LaneKernel kernel_for(const Problem& problem, const LaneKernelsOfType& kernels) {
  if (problem.a().rows <= kernels::max_tiny_order) {
    const kernels::TinyKernels& tiny = kernels.tiny[problem.a().rows - 1];
    const bool has_one_side = problem.inputs[1].first.columns == 1;
    if (problem.operation == Operation::inv) return tiny.inv;
    if (problem.operation == Operation::cholesky) return tiny.cholesky;
    if (problem.operation == Operation::solve && has_one_side) return tiny.solve;
    if (problem.operation == Operation::cholesky_solve && has_one_side) return tiny.cholesky_solve;
  }
  return kernels.*plan_for(problem.operation).kernel;
}

/// One thread's group of lanes, which moves along the batch.
class LaneFeeder {
 public:
  LaneFeeder(Batch& batch, LaneKernel kernel, Index lanes)
      : batch_(batch),
        kernel_(kernel),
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

  /// Whole groups along the innermost axis of the batch, and between them groups gathered from its ends.
  void run(Index position, Index end) {
    const Index inner = batch_.walk().inner_length();
    while (position < end) {
      const Index groups = std::min(inner - position % inner, end - position) / lanes_;
      const Index count = groups > 0 ? lanes_ : std::min(lanes_, end - position);
      aim_at(position, count);
      for (Index done = 1; true; ++done) {
        kernel_(group_);
        if (group_.has_failure || batch_.keeps_statuses()) record_statuses(position, count);
        position += count;
        if (done >= groups) break;
        for (const Feed& feed : feeds())
          feed.operand->base = advance(feed.operand->base, feed.operand->next_group * feed.element_bytes);
      }
    }
  }

 private:
  struct Feed {
    LaneOperand* operand;
    void* first;
    Index element_bytes;
    int index;
  };

  std::span<const Feed> feeds() const { return {feeds_.data(), feed_count_}; }

  void connect(const Matrix& matrix, int index, LaneOperand& operand) {
    if (matrix.rows == 0) return;
    operand.next_group = batch_.walk().inner_stride()[index] * lanes_;
    operand.rows = matrix.rows;
    operand.columns = matrix.columns;
    operand.row_stride = matrix.row_stride;
    operand.column_stride = matrix.column_stride;
    feeds_[feed_count_++] = {&operand, matrix.data, bytes_of(matrix.dtype), index};
  }

  /// Spare lanes repeat the last matrix, and so write the same results to the same place.
  void aim_at(Index begin, Index count) {
    Index filled = 0;
    batch_.walk().for_each_run(begin, begin + count, [&](const auto& offsets, Index length) {
      for (const Feed& feed : feeds()) {
        const Index step = batch_.walk().inner_stride()[feed.index];
        feed.operand->base = feed.first;
        for (Index lane = filled; lane < lanes_; ++lane)
          feed.operand->offsets[lane] = offsets[feed.index] + std::min(lane - filled, length - 1) * step;
      }
      filled += length;
    });
  }

  void record_statuses(Index begin, Index count) {
    for (Index lane = 0; lane < count; ++lane) batch_.finish(begin + lane, group_.statuses[lane]);
    group_.statuses = {};
    group_.has_failure = false;
  }

  Batch& batch_;
  LaneKernel kernel_;
  Index lanes_;
  Scratch scratch_;
  LaneGroup group_;
  std::array<Feed, max_inputs + max_outputs> feeds_;
  std::size_t feed_count_ = 0;
};

}  // namespace

bool fits_lanes(const Problem& problem) {
  return is_f32_or_f64(problem.a().dtype) && plan_for(problem.operation).kernel != nullptr &&
         problem.a().longer_side() <= max_order && longest_side(problem) <= max_right_hand_sides;
}

void run_in_lanes(Batch& batch, const ContextState& context) {
  const Matrix& a = batch.problem().a();
  const LaneKernelsOfType& kernels = kernels_for(context.isa, a.dtype, batch.count());
  const LaneKernel kernel = kernel_for(batch.problem(), kernels);
  const double work = plan_for(batch.problem().operation).cost *
                      static_cast<double>(ceil_div(batch.count(), kernels.lanes)) *
                      static_cast<double>((a.rows + 4) * (a.columns + 4) * (a.shorter_side() + 4));
  parallel_ranges(context, threads_for(context, work, 15'000), batch.count(), kernels.lanes,
                  [&](Index begin, Index end) { LaneFeeder(batch, kernel, kernels.lanes).run(begin, end); });
}

}  // namespace oarlock::linalg
