#pragma once

#include <optional>
#include <span>

#include "core/checks.hpp"
#include "core/context_state.hpp"
#include "kernels/rows.hpp"
#include "oarlock/sparse.hpp"

// Sparse rows on a device. Arguments have been checked.

namespace oarlock::cuda {

struct BadId {
  Index id;
  Index position;
};

/// Waits for the first id outside [0, height).
std::optional<BadId> find_bad_id(const Checks& checks, const ConstView& ids, Index height,
                                 const ContextState& context);

/// Waits for the number of distinct ids.
SelectedRows merge(const Checks& checks, std::span<const SelectedRowsView> inputs,
                   const ContextState& context);

/// `axpy` takes an id's rows one at a time, and the other operations take their sum.
void apply_rows(const Checks& checks, kernels::RowOperation operation, const SelectedRowsView& input,
                const View& table, double alpha, const ContextState& context);

/// Converts the elements if the types differ.
void gather_rows(const ConstView& table, const ConstView& ids, const View& out, const ContextState& context);

}  // namespace oarlock::cuda
