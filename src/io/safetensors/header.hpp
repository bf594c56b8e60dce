#pragma once

#include <array>

#include "io/record.hpp"

// The JSON of model files, both ways. docs/file-format.md describes it.

namespace oarlock::io {

/// The bits in one element of a type, as safetensors spells it; 0 if there is no such type.
int bits_in(std::string_view type_name);

/// A packed weight's size is rounded up to a cache line, so that the next is aligned.
Record packed_record(const std::string& name, const PackedLayout& layout);
Record plain_record(const std::string& name, DType dtype, const std::vector<Index>& shape);

/// Checks a whole file's structure. Each entry's bytes point into `file`.
Header parse_header(Bytes file);

/// All that comes before the data, for records that lie in this order. Its size is a multiple of 64, and does
/// not depend on the checksums' values.
std::string format_header(const Header& header);

/// The shard of each tensor that an index lists.
std::map<std::string, std::string> parse_index(Bytes file);

/// What a quantized checkpoint's configuration says that its tensors cannot.
struct QuantizationConfig {
  std::string format;
  std::optional<std::array<Index, 2>> block;
};

/// Whether a file is JSON that is small enough to keep in a header.
bool suits_metadata(Bytes file);

/// From a config.json or a quantize_config.json.
QuantizationConfig parse_config(Bytes file);

}  // namespace oarlock::io
