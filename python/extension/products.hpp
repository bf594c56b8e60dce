#pragma once

#include <limits>

#include "bindings.hpp"

// What the bindings of products, layers and attention share.

namespace oarlock::python {

using Views = Call::Views;

/// A long product is cut for Ctrl-C, but never so fine that reading its right side again would show.
inline constexpr std::int64_t least_rows = 1024;
/// The library checks all of an integer product's sums before it writes any.
inline constexpr std::int64_t never_cut = std::numeric_limits<std::int64_t>::max();

/// Moving an element is worth many multiplications.
inline double work_of(std::int64_t m, std::int64_t n, std::int64_t k) {
  const auto rows = static_cast<double>(m), columns = static_cast<double>(n), depth = static_cast<double>(k);
  return rows * (2 * columns * depth + 32 * (columns + depth)) + 100;
}

/// A copy, which no other thread can change between the library's check and its use.
inline std::vector<std::int64_t> offsets_from(nb::handle source) {
  const Input offsets(source);
  if (offsets.rank() != 1 || !offsets.place().is_cpu())
    throw nb::value_error("offsets must be 1-D and on the CPU");
  const auto* first = offsets.data<std::int64_t>();
  std::vector<std::int64_t> copy(offsets.size());
  for (std::int64_t i = 0; i < offsets.size(); ++i) copy[i] = first[i * offsets.stride(0)];
  return copy;
}

/// The limit, alpha and offset of a clamped gate.
using Clamp = std::optional<std::vector<double>>;

inline std::optional<ClampedGate> clamp_from(const Clamp& numbers) {
  if (!numbers) return {};
  return ClampedGate{.limit = numbers->at(0), .alpha = numbers->at(1), .offset = numbers->at(2)};
}

inline std::int64_t rows_of(const Array& array) { return array.rank > 0 ? array.shape[0] : 0; }

/// Of an array that can be written as it lies, and that the caller keeps alive.
inline View view_of(nb::handle array) {
  Array layout;
  if (!layout.refer_to(array))
    throw nb::value_error("an output must be an aligned array in this machine's byte order");
  return layout.view();
}

}  // namespace oarlock::python
