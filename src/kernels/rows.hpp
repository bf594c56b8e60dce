#pragma once

#include <array>
#include <cstdint>

#include "core/arithmetic.hpp"
#include "kernels/dispatch.hpp"

namespace oarlock::kernels {

/// Two contiguous rows.
struct RowPair {
  void* to;
  const void* from;
};

/// The first four are those of `RowUpdate`. `axpy` adds alpha·from. `sum_runs` assigns, but adds where `to`
/// is the same as in the pair before.
enum class RowOperation : std::uint8_t { assign, subtract, multiply, divide, axpy, sum_runs };

/// Applies an operation to each pair in order, fetching the rows of later pairs meanwhile. `to_before` is the
/// `to` of the pair before the first.
using RowsRun = void (*)(const RowPair* pairs, Index count, Index width, double alpha, const void* to_before);

/// For f32, then f64.
using RowsTable = std::array<std::array<RowsRun, 6>, 2>;
OARLOCK_DECLARE_KERNELS(RowsTable, rows_table)

}  // namespace oarlock::kernels
