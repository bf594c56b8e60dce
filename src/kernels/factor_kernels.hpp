#pragma once

#include <cstdint>

#include "core/arithmetic.hpp"
#include "kernels/dispatch.hpp"
#include "oarlock/dtype.hpp"

// The leaves of the recursive LU, Cholesky and triangular solves of one real matrix.

namespace oarlock::kernels {

/// Strides are in elements, and may be negative. A matrix is *padded* if its rows are contiguous and begin
/// on a cache line, and kernels may use each row to the end of its last line.
struct Strided {
  void* data;
  Index rows;
  Index columns;
  Index row_stride;
  Index column_stride;
};

/// A whole number of cache lines in either type.
inline constexpr Index lu_panel_columns = 16;

/// Elements in the buffer of `factor_lu_panel`.
constexpr Index lu_panel_buffer(Index rows) { return (rows + 128) * lu_panel_columns; }

/// An element's bits do not depend on how the rows or columns of a result are shared among calls.
struct FactorKernels {
  /// c -= a·b, for a padded b and c.
  void (*subtract_product)(const Strided& a, const Strided& b, const Strided& c);
  /// c -= aᵀ·a on and above the diagonal, for a padded a and c. Some elements below it change too.
  void (*subtract_gram)(const Strided& a, const Strided& c);
  /// x = lower⁻¹·x, for a padded x.
  void (*substitute)(const Strided& lower, bool unit_diagonal, const Strided& x);
  /// x = a⁻¹·x for a contiguous vector, and a triangle whose rows or columns are contiguous.
  void (*substitute_vector)(const Strided& a, bool upper, bool unit_diagonal, void* x);
  /// Overwrites the upper triangle of a padded a with its factor, and some elements below it with anything.
  /// Returns false at a pivot that is not positive and finite.
  bool (*factor_cholesky)(const Strided& a);
  /// LU of a padded a with up to `lu_panel_columns`. The pivots count from 0.
  void (*factor_lu_panel)(const Strided& a, std::int32_t* pivots, void* buffer);
  /// Swaps row i of a padded a with row pivots[i], for each i below `count` in turn.
  void (*swap_rows)(const Strided& a, const std::int32_t* pivots, Index count);
  /// to = fromᵀ, for matrices whose rows are contiguous. It moves bits, so any type of the size will do.
  void (*transpose)(const Strided& from, const Strided& to);
  /// to[i][j] = from[i][sources[j]], for rows that are contiguous.
  void (*gather_columns)(const Strided& from, const std::int32_t* sources, const Strided& to);
};

OARLOCK_DECLARE_KERNELS(FactorKernels, f32_factors)
OARLOCK_DECLARE_KERNELS(FactorKernels, f64_factors)

inline const FactorKernels& factor_kernels(Isa isa, DType dtype) {
  return size_of(dtype) == sizeof(float) ? f32_factors(isa) : f64_factors(isa);
}

}  // namespace oarlock::kernels
