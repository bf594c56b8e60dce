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
  /// Empty for the quantized types.
  std::optional<DType> dtype = {};
  /// With no shape yet. Its storage is `as_given` if a matrix of this type stays an array.
  PackedLayout layout = {Storage::as_given};
  /// For quantized types: writes the panel that begins at `output` from `rows`, which begin there too.
  void (*convert_panel)(Bytes rows, const Panels& panels, Index output) = nullptr;
  void (*restore_row)(const Panels& panels, Index output, std::byte* row) = nullptr;

  bool makes_weights() const { return layout.storage != Storage::as_given; }
  Index row_bytes(Index inputs) const { return inputs / block_elements * block_bytes; }
  PackedLayout layout_for(Index outputs, Index inputs) const {
    PackedLayout shaped = layout;
    shaped.outputs = outputs;
    shaped.inputs = inputs;
    return shaped;
  }
};

/// Null if no type has the number.
const Type* find_type(std::uint32_t number);

/// Refuses a type that cannot be read, in the name of `tensor`.
const Type& type_numbered(std::uint32_t number, const std::string& tensor);

/// Packs a weight's rows from `first`, which begins a panel. Runs of rows must come in order.
void convert_rows(const Type& type, Bytes rows, const Panels& panels, Index first, const Context& context);

/// A matrix of a type that makes weights becomes a packed one, and any other tensor an array.
Record record_of(const std::string& name, const Type& type, const std::vector<Index>& shape, Extent stored);

}  // namespace oarlock::io::gguf
