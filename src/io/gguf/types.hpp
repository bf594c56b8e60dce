#pragma once

#include <optional>
#include <string_view>

#include "io/record.hpp"

namespace oarlock {
struct Panels;
}

namespace oarlock::io::gguf {

/// One of ggml's element types, and what it becomes.
struct Type {
  std::uint32_t number;
  std::string_view name;
  /// 0 for a type that is known only by name.
  Index block_elements = 0;
  Index block_bytes = 0;
  /// Only for the floating-point types.
  std::optional<DType> dtype = {};
  /// With no shape yet.
  PackedLayout layout = {};
  /// For quantized types: writes the panel that begins at `output` from the rows of a whole matrix.
  void (*convert_panel)(Bytes matrix, const Panels& panels, Index output) = nullptr;
};

/// Refuses a type that cannot be read, in the name of `tensor`.
const Type& type_numbered(std::uint32_t number, const std::string& tensor);

/// A matrix becomes a packed weight, and any other tensor an array.
Record record_of(const std::string& name, const Type& type, const std::vector<Index>& shape, Bytes bytes);

}  // namespace oarlock::io::gguf
