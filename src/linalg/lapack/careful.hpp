#pragma once

#include <optional>

#include "linalg/engine.hpp"

// Libraries multiply by reciprocals and add up squares, which fail at the ends of the range of numbers. These
// keep such matrices from them.

namespace oarlock::linalg::lapack {

/// Scales a by a power of two if squares of its largest element would come near overflow or underflow, and
/// returns the exponent. Returns nothing if a is not finite.
std::optional<int> scale_into_range(const Matrix& a);

/// Whether every element but the zeros can safely be replaced by its reciprocal.
bool has_safe_reciprocals(const Matrix& diagonal);

// Slow, and by division.

void factor_lu_carefully(const Matrix& a, Pivots pivots);
void solve_carefully(const Triangular& a, const Matrix& x);

}  // namespace oarlock::linalg::lapack
