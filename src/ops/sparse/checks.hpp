#pragma once

#include "core/checks.hpp"
#include "core/context_state.hpp"
#include "oarlock/sparse.hpp"

namespace oarlock {

/// `ids` is a vector of i64, each in [0, height). Names the first that is not, and its position. On a device
/// this waits for the context's stream.
void check_ids(const Checks& checks, const char* name, const ConstView& ids, Index height,
               const ContextState& context);

/// The shapes, types and places of one input.
void check_form(const Checks& checks, const SelectedRowsView& input);

/// Everything about one input, its ids included.
void check_selected_rows(const Checks& checks, const SelectedRowsView& input, const ContextState& context);

/// Both are parts of tables of one shape, type and place.
void check_alike(const Checks& checks, const SelectedRowsView& first, const SelectedRowsView& other);

}  // namespace oarlock
