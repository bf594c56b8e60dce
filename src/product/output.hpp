#pragma once

#include "kernels/product/gating.hpp"
#include "product/blocked.hpp"

// What becomes of the sums of one thread's part. Each function has its memory before it writes.

namespace oarlock {

/// They go to the member's c: directly, or a piece at a time through scratch, from which rows may be
/// scattered. A strip of a triangle is then mirrored.
void store_part(const Execution& execution, const Product& member, const Part& part);

/// Those of two layers go through a gate into `y`, a piece at a time.
void store_gated_part(const Execution& gate, const Execution& factor, const kernels::Gate& function,
                      const Part& part, const Matrix& y);

/// Writes finished `sums` to a product's c, through an epilogue.
void fold(const Matrix& sums, const Product& product, const kernels::Epilogue& epilogue, Isa isa);

}  // namespace oarlock
