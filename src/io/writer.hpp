#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "io/checksum.hpp"
#include "io/replacement.hpp"
#include "io/safetensors/header.hpp"

namespace oarlock::io {

/// Takes one entry's bytes, in order and in pieces of any size.
class EntryWriter {
 public:
  EntryWriter(Replacement& file, Index offset) : file_(file), offset_(offset) {}

  void append(Bytes bytes);
  Index offset() const { return offset_; }
  std::uint64_t checksum() const { return checksum_.value(); }

 private:
  Checksum checksum_;
  Replacement& file_;
  Index offset_;
};

/// Writes a model file atomically. `write_entry` is called for each record, in the order of the file, and
/// appends all of its bytes but a packed weight's padding.
void write_model(const std::string& path, Header header,
                 const std::function<void(const ModelEntry&, EntryWriter&)>& write_entry);

}  // namespace oarlock::io
