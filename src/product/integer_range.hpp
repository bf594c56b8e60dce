#pragma once

#include "core/checks.hpp"
#include "product/driver.hpp"

// Keeps integer products from wrapping.

namespace oarlock {

/// Whether some values of these types and shapes would give a result that i32 cannot hold.
bool may_leave_i32(const Product& product);

/// Throws `ErrorCode::overflow` if these values would. It writes nothing. Where no bound rules that out, it
/// computes the product once more.
void check_fits_i32(const Checks& check, const Product& product, const Batch& batch,
                    const ContextState& context);

}  // namespace oarlock
