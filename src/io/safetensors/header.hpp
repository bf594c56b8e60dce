#pragma once

#include "io/record.hpp"

// The JSON of model files, both ways. docs/file-format.md describes it.

namespace oarlock::io {

/// The bits in one element of a type, as safetensors spells it; 0 if there is no such type.
int bits_in(std::string_view type_name);

/// A packed weight's size is rounded up to a cache line, so that the next is aligned.
Record packed_record(const std::string& name, const PackedLayout& layout);
Record plain_record(const std::string& name, DType dtype, const std::vector<Index>& shape);

/// Checks a whole file's structure, and its header against the checksum if it has one.
Header parse_header(const File& file);

/// Throws as `parse_header` does.
bool is_written_by_oarlock(const File& file);

/// All that comes before the data, for records that lie in this order. Its size is a multiple of 64, and does
/// not depend on the checksums' values.
std::string format_header(const Header& header);

/// The shard of each tensor that an index lists.
std::map<std::string, std::string> parse_index(const File& file);

}  // namespace oarlock::io
