#pragma once

#include <array>

#include "core/arithmetic.hpp"
#include "kernels/dispatch.hpp"
#include "oarlock/linalg.hpp"

// Decompositions of small real matrices, one matrix to a SIMD lane. Every lane runs the same instructions,
// and masks stand in for branches, so a matrix's results never depend on the other lanes.

namespace oarlock::kernels {

inline constexpr int max_lanes = 16;

/// One matrix for each lane, all of one shape. Lanes may name the same matrix. A vector is one column.
struct LaneOperand {
  std::array<void*, max_lanes> matrices;
  Index rows = 0;  ///< 0 for an output that is not wanted.
  Index columns = 0;
  Index row_stride = 0;
  Index column_stride = 0;
};

/// Operands come in the order of the public functions.
struct LaneGroup {
  std::array<LaneOperand, 3> inputs;
  std::array<LaneOperand, 3> outputs;
  bool upper = false;
  bool unit_diagonal = false;
  double rcond = 0;
  /// Aligned to a cache line, with room for `lane_scratch_bytes`.
  void* scratch = nullptr;
  /// Kernels set only failures. A failed lane's outputs hold anything.
  std::array<linalg::Status, max_lanes> statuses = {};
};

/// `longest` is the longest side of any operand, and `order` that of the first.
constexpr Index lane_scratch_bytes(Index order, Index longest) {
  return 4 * (order + 3) * (longest + 1) * cache_line;
}

using LaneKernel = void (*)(LaneGroup&);

struct LaneKernelsOfType {
  int lanes;
  LaneKernel lu_factor, lu_solve, lu_inv, solve, inv, det, slogdet;
  LaneKernel cholesky, cholesky_solve, solve_triangular;
  LaneKernel qr, eigh, svd, pinv;
};

struct LaneKernels {
  LaneKernelsOfType f32, f64;
};

OARLOCK_DECLARE_KERNELS(LaneKernels, lane_kernels)

}  // namespace oarlock::kernels
