#pragma once

#include <span>

#include "oarlock/sparse.hpp"

namespace oarlock {

/// `merge` of one or more inputs on the CPU that have been checked.
SelectedRows merge_checked(std::span<const SelectedRowsView> inputs, const Context& context);

}  // namespace oarlock
