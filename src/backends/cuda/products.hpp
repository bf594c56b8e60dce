#pragma once

#include "core/checks.hpp"
#include "product/driver.hpp"

// Validated products on a device, those with a packed weight included.

namespace oarlock::cuda {

void multiply(const Checks& check, const Product& product, const Batch& batch, Place place,
              const ContextState& context);
void multiply(const Checks& check, const JobList& products, Place place, const ContextState& context);

}  // namespace oarlock::cuda
