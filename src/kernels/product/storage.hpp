#pragma once

#include <array>
#include <string_view>

#include "core/arithmetic.hpp"
#include "oarlock/dtype.hpp"
#include "oarlock/storage.hpp"

// What each storage is. A new one takes a record here, a codec in codecs.hpp and, for integer arithmetic, a
// format in kernels/quantized. docs/file-format.md gives each layout.

namespace oarlock::kernels {

struct StorageFormat {
  std::string_view name;
  int bits = 0;
  /// A line serves the columns of one panel for this many steps of depth.
  int steps_per_line = 1;
  int line_bytes = cache_line;
  /// The narrow arithmetic that it runs under, beside full.
  Arithmetic arithmetic = Arithmetic::full;
  bool is_quantized = false;
  Index default_group = 0;
  /// Whether few rows have a kernel that decodes as it multiplies.
  bool widens_in_registers = true;

  /// What an unsigned integer exceeds its stored, signed form by.
  constexpr int middle() const { return 1 << (bits - 1); }
};

/// In the order of `Storage`.
inline constexpr auto storage_formats = std::to_array<StorageFormat>({
    {"as_given"},
    {"exact"},
    {"f64", 64},
    {"f32", 32},
    {"bf16", 16, 2, cache_line, Arithmetic::bf16},
    {"f16", 16, 2},
    {"int8", 8, 4, cache_line, Arithmetic::int8, true, 32},
    {"int4", 4, 8, cache_line, Arithmetic::int8, true, 32},
    {"int16", 16, 2, cache_line, Arithmetic::int16, true, 512},
    {"int6", 6, 16, 3 * cache_line, Arithmetic::int8, true, 32, false},
});

constexpr bool is_known(Storage storage) {
  return static_cast<std::size_t>(storage) < storage_formats.size();
}
constexpr const StorageFormat& format_of(Storage storage) {
  return storage_formats[static_cast<std::size_t>(storage)];
}

inline constexpr Index narrow_panel_columns = 16;
inline constexpr Index inputs_per_factor = 256;

/// The largest norm of a block of int16 before rounding, which adds under 12. 46,312² is under 2³¹, so by
/// Cauchy–Schwarz no partial sum of two blocks' products leaves 32 bits.
inline constexpr float int16_norm = 46300;

/// Whether a group's values are more than its integers times its scale.
constexpr bool is_shifted(const PackedLayout& layout) { return layout.has_zero_points || layout.has_offsets; }

constexpr Index bytes_of_entry(ScaleType type) {
  switch (type) {
    case ScaleType::f32: return 4;
    case ScaleType::f16: return 2;
    case ScaleType::two_level: return 1;
  }
  return 0;
}

/// Scales or offsets: panel after panel, 16 entries for each group, and 16 factors for each 256 inputs.
struct GroupTable {
  void* entries = nullptr;
  Float16* factors = nullptr;
};

/// The groups of quantized panels, from a block's first column.
struct Groups {
  ScaleType scale_type = ScaleType::f32;
  GroupTable scales = {};
  GroupTable offsets = {};
  const std::int8_t* zero_points = nullptr;
  Index per_panel = 0;
  Index factors_per_panel = 0;
  Index size = 0;
  /// Where the block begins.
  Index first = 0;
  Index first_input = 0;
  /// Under integer arithmetic: the inputs of a run.
  int run = 0;
};

}  // namespace oarlock::kernels
