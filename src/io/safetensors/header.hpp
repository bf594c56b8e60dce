#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/files.hpp"
#include "oarlock/model.hpp"

// The JSON of model files, both ways. docs/file-format.md describes it.

namespace oarlock::io {

/// For a file's header and for an index.
inline constexpr std::size_t largest_header = std::size_t{32} << 20;

/// An entry as its file describes it.
struct Record {
  ModelEntry entry;
  Index size = 0;
  std::optional<std::uint64_t> checksum = {};
};

struct Header {
  std::vector<Record> records;
  Metadata metadata;
};

/// The bits in one element of a type, as safetensors spells it; 0 if there is no such type.
int bits_in(std::string_view type_name);

Record packed_record(const std::string& name, const PackedLayout& layout);
Record plain_record(const std::string& name, const ConstView& tensor);

/// Checks a whole file's structure. Each entry's bytes point into `file`.
Header parse_header(Bytes file);

/// All that comes before the data, for records that lie in this order. Its size is a multiple of 64, and does
/// not depend on the checksums' values.
std::string format_header(const Header& header);

/// The shard of each tensor that an index lists.
std::map<std::string, std::string> parse_index(Bytes file);

/// A name from a file, fit for a one-line message.
std::string shown(std::string_view name);

}  // namespace oarlock::io
