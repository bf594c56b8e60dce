#pragma once

#include <string>

#include "io/model_state.hpp"

namespace oarlock::io {

/// The texts of a checkpoint's config.json and its like, by name: those that its metadata keeps, or else
/// those that lie beside it. A GGUF model has none.
Metadata config_files_of(const ModelState& model);

/// Whether a file beside the model is a part of its checkpoint, such as a configuration or a tokenizer.
bool is_beside_checkpoint(const ModelState& model, const std::string& path);

}  // namespace oarlock::io
