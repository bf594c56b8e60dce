#pragma once

#include <cstddef>
#include <cstdint>

namespace oarlock {

using Index = std::int64_t;

inline constexpr Index cache_line = 64;

constexpr Index ceil_div(Index value, Index divisor) {
  return value / divisor + (value % divisor > 0 ? 1 : 0);
}
constexpr Index round_up(Index value, Index multiple) { return ceil_div(value, multiple) * multiple; }

/// Where part `part` begins when `total` items are split as evenly as possible into `parts`.
constexpr Index even_split(Index total, Index parts, Index part) {
  return total / parts * part + (part < total % parts ? part : total % parts);
}

/// Steps through memory whose element type is erased.
inline const void* advance(const void* data, Index bytes) {
  return static_cast<const std::byte*>(data) + bytes;
}
inline void* advance(void* data, Index bytes) { return static_cast<std::byte*>(data) + bytes; }

}  // namespace oarlock
