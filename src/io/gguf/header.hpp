#pragma once

#include "io/record.hpp"

namespace oarlock::io::gguf {

inline bool is_gguf(const File& file) { return file.text(0, 4) == "GGUF"; }

/// One file of a model, which may be split into several.
struct Part {
  Header header;
  Index number = 0;
  Index count = 1;
  Index own_tensors = 0;
  /// In all the parts, where the file says.
  std::optional<Index> all_tensors = {};
};

/// Checks a whole file's structure.
Part parse_part(const File& file);

}  // namespace oarlock::io::gguf
