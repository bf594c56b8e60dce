#pragma once

#include "product/plan.hpp"

// Staging rows of a for the kernels: made contiguous, widened, rounded or quantized.

namespace oarlock {

/// An odd number of lines, which spreads rows over the cache's sets.
constexpr Index padded_bytes(Index bytes) { return ((bytes + cache_line - 1) & -cache_line) | cache_line; }

/// The bytes that `depth` steps take in a staged row.
Index staged_bytes(const Product& computed, const Method& method, Index depth);

/// Stages a part's rows over its steps, which begin a depth block.
void stage_rows(const Product& computed, const Method& method, const Part& part, const StagedRows& to,
                Isa isa);

/// Whether two products of one a would stage it alike.
bool stage_alike(const Product& first, const Method& first_method, const Product& second,
                 const Method& second_method);

}  // namespace oarlock
