// Feeds small matrices to the kernels that give each a SIMD lane.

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
  /// Matrices of the size of a that it needs beside its operands.
  Index temporaries = 1;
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
    case Operation::generalized_eigh: return {&Kernels::generalized_eigh, 10};
    case Operation::eig: return {&Kernels::eig, 24, 7};
    case Operation::svd: return {&Kernels::svd, 16};
    case Operation::pinv: return {&Kernels::pinv, 16, 4};
    case Operation::lstsq: return {&Kernels::lstsq, 16, 4};
    case Operation::expm: break;
  }
  return {&Kernels::expm, 10, 4};
}

// A lone matrix costs as much as a group. Within these limits it takes up to about twice LAPACK's time, and a
// matrix of a full group a half to a fifth. A little past them the loss is as large as the gain.
constexpr Index max_real_order = 48;
constexpr Index max_complex_order = 24;
constexpr Index max_order_for_eig = 16;
constexpr Index max_right_hand_sides = 64;
/// A matrix with a side this short may be as long as leaves each operand this many real numbers.
constexpr Index max_short_side = 16;
constexpr Index max_numbers = 4096;

Index parts_of(DType dtype) { return is_complex(dtype) ? 2 : 1; }

/// AVX2 gives the same bits as AVX-512, and is quicker for a batch that fits in its lanes.
const LaneKernelsOfType& kernels_for(Isa isa, DType dtype, Index count) {
  const DType real = real_type_of(dtype);
  if (isa == Isa::avx512 && count <= 32 / bytes_of(real)) isa = Isa::avx2;
  const kernels::LaneKernels& kernels =
      is_complex(dtype) ? kernels::complex_lane_kernels(isa) : kernels::real_lane_kernels(isa);
  return real == DType::f32 ? kernels.single_precision : kernels.double_precision;
}

Index scratch_bytes(const Problem& problem) {
  const auto padded = [](const Matrix& a) { return (a.rows + 1) * (a.columns + 1); };
  constexpr Index most_lines = 12;
  Index elements = plan_for(problem.operation).temporaries * padded(problem.a()) +
                   most_lines * (problem.a().longer_side() + problem.inputs[1].first.columns);
  for (const Stack& input : problem.inputs) elements += padded(input.first);
  // A lone matrix's results may have a second form.
  for (const Stack& output : problem.outputs) elements += 2 * padded(output.first);
  return elements * parts_of(problem.a().dtype) * cache_line;
}

/// With a cutoff under rounding, the rank and the solution are made of a driver's own rounding errors.
bool can_stand_in_for_driver(const Problem& problem) {
  const Settings& settings = problem.settings;
  const bool uses_svd = settings.driver == LstsqDriver::gelsd || settings.driver == LstsqDriver::gelss;
  return uses_svd && settings.rcond >= epsilon_of(problem.a().dtype);
}

bool is_short_and_small(const Problem& problem) {
  const Matrix& a = problem.a();
  if (a.shorter_side() > max_short_side || a.longer_side() > max_numbers) return false;
  const auto is_small = [&](Index rows, Index columns) {
    return rows * columns * parts_of(a.dtype) <= max_numbers;
  };
  const auto has_room = [&](const Stack& operand) {
    return is_small(operand.first.rows, operand.first.columns);
  };
  // Leaving out q must not change r.
  if (problem.operation == Operation::qr && !is_small(a.rows, problem.outputs[1].first.rows)) return false;
  return std::ranges::all_of(problem.inputs, has_room) && std::ranges::all_of(problem.outputs, has_room);
}

LaneKernel kernel_for(const Problem& problem, const LaneKernelsOfType& kernels) {
  if (problem.a().rows <= kernels::max_tiny_order && !is_complex(problem.a().dtype)) {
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
  LaneFeeder(Batch& batch, LaneKernel kernel, Index lanes, const ContextState& context)
      : batch_(batch),
        kernel_(kernel),
        lanes_(lanes),
        context_(context),
        scratch_(scratch_bytes(batch.problem())) {
    const Problem& problem = batch.problem();
    for (int i = 0; i < max_inputs; ++i) connect(problem.inputs[i].first, i, group_.inputs[i]);
    for (int i = 0; i < std::ssize(group_.outputs); ++i)
      connect(problem.outputs[i].first, max_inputs + i, group_.outputs[i]);
    group_.upper = problem.settings.upper;
    group_.unit_diagonal = problem.settings.unit_diagonal;
    group_.conjugate = problem.settings.conjugate;
    group_.rcond = problem.settings.rcond;
    group_.scratch = scratch_.data();
  }

  /// Whole groups along the innermost axis of the batch, and between them groups gathered from its ends.
  void run(Index position, Index end) {
    const Index inner = batch_.walk().inner_length();
    const auto& strides = batch_.walk().inner_stride();
    const int sides = batch_.problem().sides_input();
    const bool shares_matrix = sides > 0 && strides[0] == 0 && strides[sides - 1] == 0;
    while (position < end) {
      const Index groups = std::min(inner - position % inner, end - position) / lanes_;
      const Index count = groups > 0 ? lanes_ : std::min(lanes_, end - position);
      aim_at(position, count);
      group_.is_lone = count == 1;
      for (Index done = 1; true; ++done) {
        group_.repeats_matrix = shares_matrix && done > 1;
        kernel_(group_);
        if (group_.has_failure || batch_.keeps_statuses()) record_statuses(position, count);
        position += count;
        if (done >= groups) break;
        for (const Feed& feed : feeds())
          feed.operand->base = advance(feed.operand->base, feed.operand->next_group);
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
    operand.next_group = batch_.walk().inner_stride()[index] * lanes_ * bytes_of(matrix.dtype);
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
          feed.operand->offsets[lane] =
              (offsets[feed.index] + std::min(lane - filled, length - 1) * step) * feed.element_bytes;
      }
      filled += length;
    });
  }

  void record_statuses(Index begin, Index count) {
    const bool has_second_chance = batch_.problem().operation == Operation::eig;
    for (Index lane = 0; lane < count; ++lane) {
      if (has_second_chance && group_.statuses[lane] == Status::not_converged) {
        run_one_on_lapack(batch_, begin + lane, context_);
      } else {
        batch_.finish(begin + lane, group_.statuses[lane]);
      }
    }
    group_.statuses = {};
    group_.has_failure = false;
  }

  Batch& batch_;
  LaneKernel kernel_;
  Index lanes_;
  const ContextState& context_;
  Scratch scratch_;
  LaneGroup group_;
  std::array<Feed, max_inputs + max_outputs> feeds_;
  std::size_t feed_count_ = 0;
};

}  // namespace

bool fits_lanes(const Problem& problem, bool names_lapack) {
  const Matrix& a = problem.a();
  const Operation operation = problem.operation;
  if (std::max(problem.inputs[1].first.columns, problem.inputs[2].first.columns) > max_right_hand_sides)
    return false;
  if (operation == Operation::eig) {
    const bool wants_left = !problem.outputs[2].first.is_empty();
    return !names_lapack && !is_complex(a.dtype) && a.rows <= max_order_for_eig && !wants_left;
  }
  if (operation == Operation::lstsq && (names_lapack || !can_stand_in_for_driver(problem))) return false;
  if (!is_complex(a.dtype) && a.longer_side() <= max_real_order) return true;
  return !names_lapack && (a.longer_side() <= max_complex_order || is_short_and_small(problem));
}

void run_in_lanes(Batch& batch, const ContextState& context) {
  const Matrix& a = batch.problem().a();
  const LaneKernelsOfType& kernels = kernels_for(context.isa, a.dtype, batch.count());
  const LaneKernel kernel = kernel_for(batch.problem(), kernels);
  const double work = plan_for(batch.problem().operation).cost * (is_complex(a.dtype) ? 4 : 1) *
                      static_cast<double>(ceil_div(batch.count(), kernels.lanes)) *
                      static_cast<double>((a.rows + 4) * (a.columns + 4) * (a.shorter_side() + 4));
  parallel_ranges(
      context, threads_for(context, work, 15'000), batch.count(), kernels.lanes,
      [&](Index begin, Index end) { LaneFeeder(batch, kernel, kernels.lanes, context).run(begin, end); });
}

}  // namespace oarlock::linalg
