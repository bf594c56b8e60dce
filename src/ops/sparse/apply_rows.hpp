#pragma once

#include "core/context_state.hpp"
#include "kernels/rows.hpp"
#include "oarlock/sparse.hpp"

namespace oarlock {

/// Applies each row of a checked input to the table's row of that id, in input order, on the CPU.
void apply_rows(kernels::RowOperation operation, const SelectedRowsView& input, const View& table,
                double alpha, const ContextState& context);

}  // namespace oarlock
