#pragma once

#include "core/checks.hpp"
#include "oarlock/sparse.hpp"

namespace oarlock {

/// `ids` is a vector of i64 on the CPU, each in [0, height). Names the first that is not, and its position.
void check_ids(const Checks& checks, const char* name, const ConstView& ids, Index height);

/// Everything about one input, its ids included.
void check_selected_rows(const Checks& checks, const SelectedRowsView& input);

/// Both are parts of tables of one shape and type.
void check_alike(const Checks& checks, const SelectedRowsView& first, const SelectedRowsView& other);

}  // namespace oarlock
