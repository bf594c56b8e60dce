#pragma once

#include <array>

#include "core/arithmetic.hpp"
#include "kernels/dispatch.hpp"
#include "oarlock/dtype.hpp"

// Kernels on one contiguous row that is not empty. An output may be an input.

namespace oarlock::kernels {

struct Norm {
  Index count;
  double eps;
  bool subtracts_mean;
  /// Either may be null.
  const void* weight;
  const void* bias;
};

struct AlongRowKernels {
  void (*normalise)(const Norm& norm, const void* x, void* y);
  void (*softmax)(const void* x, void* y, Index count);
  void (*log_softmax)(const void* x, void* y, Index count);
  /// These write one element.
  void (*sum)(const void* x, void* y, Index count);
  void (*max)(const void* x, void* y, Index count);
  void (*argmax)(const void* x, void* y, Index count);
  /// Writes the cosines and then the sines of `position` times each frequency, which is in turns.
  void (*find_angles)(double position, const double* frequencies, Index pairs, void* angles);
  void (*rotate)(const void* x, const void* angles, void* y, Index pairs, bool interleaved);
};

/// For f32, then f64.
using AlongRowTable = std::array<AlongRowKernels, 2>;
OARLOCK_DECLARE_KERNELS(AlongRowTable, along_row_table)

inline const AlongRowKernels& along_row_kernels(Isa isa, DType dtype) {
  return along_row_table(isa)[dtype == DType::f64 ? 1 : 0];
}

}  // namespace oarlock::kernels
