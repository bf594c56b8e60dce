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

/// The first four are those of `RowUpdate`. `axpy` adds alpha·from.
enum class RowOperation : std::uint8_t { assign, subtract, multiply, divide, axpy };

/// Applies an operation to each pair in order, fetching the rows of later pairs meanwhile.
using RowsRun = void (*)(const RowPair* pairs, Index count, Index width, double alpha);

/// For f32, then f64.
using RowsTable = std::array<std::array<RowsRun, 5>, 2>;
OARLOCK_DECLARE_KERNELS(RowsTable, rows_table)

}  // namespace oarlock::kernels
