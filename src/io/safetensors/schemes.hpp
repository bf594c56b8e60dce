#pragma once

#include "io/record.hpp"

// Checkpoints that are already quantized, in which several tensors make up one weight.

namespace oarlock::io {

/// Sets the `scheme` of each such tensor. The entries are sorted by name.
void mark_schemes(std::span<ModelEntry> entries);

/// The same model with one packed weight for each such set. Refuses a scheme or a setting that it does not
/// know.
Model import_quantized(const Model& model);

}  // namespace oarlock::io
