#pragma once

#include <span>

#include "core/context_state.hpp"
#include "oarlock/sparse.hpp"

namespace oarlock {

/// `merge` of one or more inputs that have been checked.
SelectedRows merge_checked(std::span<const SelectedRowsView> inputs, const ContextState& context);

}  // namespace oarlock
