#pragma once

#include <optional>
#include <span>

#include "backends/cuda/driver.hpp"
#include "product/driver.hpp"

// From strided products to column-major calls. These functions are pure.

namespace oarlock::cuda {

/// The element types in which cuBLAS can compute a product with no loss.
struct ProductTypes {
  DType inputs;
  DType output;
};

ProductTypes plan_types(const Product& product);

/// Whether a leading dimension describes a matrix that is not empty, or its transpose.
bool is_blas_matrix(const Matrix& matrix, Index rows, Index columns);

struct GemmPlan {
  GemmCall call;
  /// The batch axes that the call does not cover, with the offsets of its a, b and c.
  Batch repeats;
  /// Whether the call computes cᵀ = bᵀ·aᵀ, as it does if c has adjacent columns.
  bool is_turned;

  GemmCall call_at(Index repeat) const;
};

/// For a product with no size 0 whose operands are BLAS matrices of the planned types.
GemmPlan plan_gemm(const Product& product, const Batch& batch, bool allow_tf32);

/// Whether cuBLAS's grouped routine takes these calls.
bool can_be_grouped(std::span<const GemmCall> calls);

}  // namespace oarlock::cuda
