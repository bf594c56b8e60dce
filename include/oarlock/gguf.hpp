#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "oarlock/context.hpp"
#include "oarlock/export.hpp"
#include "oarlock/packed.hpp"

// Weights in GGUF's formats that are already in memory. `load` reads those in a file.

namespace oarlock {

/// A matrix whose rows lie end to end, as in a GGUF file.
struct GgufMatrix {
  /// The number that GGUF and ggml give its type, such as 12 for Q4_K.
  std::uint32_t type = 0;
  std::int64_t outputs = 0;
  std::int64_t inputs = 0;
};

/// The layout that holds its values, or none if Oarlock makes no weights of its type.
OARLOCK_API std::optional<PackedLayout> gguf_layout(const GgufMatrix& matrix);

/// Packs with no loss. If `memory` is given the weight lies there, as with `pack_into`.
OARLOCK_API PackedWeight pack_gguf(const GgufMatrix& matrix, std::span<const std::byte> rows,
                                   std::span<std::byte> memory = {}, const Context& context = {});

/// Writes the rows that a weight was packed from. A NaN may come back quiet.
OARLOCK_API void unpack_gguf(const PackedWeight& weight, std::uint32_t type, std::span<std::byte> rows,
                             const Context& context = {});

}  // namespace oarlock
