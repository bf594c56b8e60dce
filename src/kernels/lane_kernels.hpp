#pragma once

#include <array>

#include "core/arithmetic.hpp"
#include "kernels/dispatch.hpp"
#include "oarlock/linalg.hpp"

// Decompositions of small matrices, one matrix to a SIMD lane. Every lane runs the same instructions,
// and masks stand in for branches, so a matrix's results never depend on the other lanes.

namespace oarlock::kernels {

inline constexpr int max_lanes = 16;

/// One matrix for each lane, all of one shape. Lanes may name the same matrix. A vector is one column.
struct LaneOperand {
  template <class T>
  T* matrix(int lane) const {
    return static_cast<T*>(advance(base, offsets[lane]));
  }

  void* base = nullptr;
  std::array<Index, max_lanes> offsets;  ///< In bytes.
  Index next_group = 0;  ///< The likely offset of the next group's matrices from these, for prefetching.
  Index rows = 0;        ///< 0 for an output that is not wanted.
  Index columns = 0;
  Index row_stride = 0;  ///< In elements.
  Index column_stride = 0;
};

/// Operands come in the order of the public functions.
struct LaneGroup {
  std::array<LaneOperand, 3> inputs;
  std::array<LaneOperand, 4> outputs;
  bool upper = false;
  bool unit_diagonal = false;
  bool conjugate = false;
  double rcond = 0;
  /// The right-hand sides are all that differs from the last call, so its factors will serve again.
  bool repeats_matrix = false;
  /// Every lane names the same matrix.
  bool is_lone = false;
  /// Aligned to a cache line, with room for each operand and the kernel's temporaries.
  void* scratch = nullptr;
  /// Kernels set only failures. A failed lane's outputs hold anything.
  std::array<linalg::Status, max_lanes> statuses = {};
  bool has_failure = false;
};

using LaneKernel = void (*)(LaneGroup&);

inline constexpr int max_tiny_order = 4;

/// Unrolled for one order. The solves take one right-hand side.
struct TinyKernels {
  LaneKernel solve, inv, cholesky, cholesky_solve;
};

struct LaneKernelsOfType {
  int lanes;
  LaneKernel lu_factor, lu_solve, lu_inv, solve, inv, det, slogdet;
  LaneKernel cholesky, cholesky_solve, solve_triangular;
  LaneKernel qr, eigh, generalized_eigh, svd, pinv, lstsq, expm;
  // Complex types lack these. The tiny kernels are for orders from 1 up.
  LaneKernel eig = nullptr;
  std::array<TinyKernels, max_tiny_order> tiny = {};
};

struct LaneKernels {
  LaneKernelsOfType single_precision, double_precision;
};

OARLOCK_DECLARE_KERNELS(LaneKernels, real_lane_kernels)
OARLOCK_DECLARE_KERNELS(LaneKernels, complex_lane_kernels)

}  // namespace oarlock::kernels
