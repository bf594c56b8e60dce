#pragma once

#include "core/checks.hpp"
#include "core/context_state.hpp"
#include "oarlock/packed.hpp"

// On a device a packed weight is a row-major matrix [outputs, inputs], which is what cuBLASLt is fastest on.

namespace oarlock::cuda {

/// For the four storages that a device has.
DType element_type(Storage storage);

View matrix_of(const PackedWeight& weight);

PackedWeight pack(const Checks& check, const ConstView& weight, const PackOptions& options,
                  const ContextState& context);
/// The shapes and places have been checked.
void repack(const Checks& check, const ConstView& weight, PackedWeight& packed, const ContextState& context);
PackedWeight clone(const PackedWeight& weight);

}  // namespace oarlock::cuda
