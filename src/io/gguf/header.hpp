#pragma once

#include "io/record.hpp"

namespace oarlock::io::gguf {

inline bool is_gguf(Bytes file) { return as_text(file).starts_with("GGUF"); }

/// One file of a model, which may be split into several.
struct Part {
  Header header;
  Index number = 0;
  Index count = 1;
  Index own_tensors = 0;
  /// In all the parts, where the file says.
  std::optional<Index> all_tensors = {};
};

/// Checks a whole file's structure. Each entry's bytes point into `file`.
Part parse_part(Bytes file);

}  // namespace oarlock::io::gguf
