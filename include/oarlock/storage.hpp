#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "oarlock/export.hpp"

namespace oarlock {

/// How a packed weight holds its values. The numbers are stable.
enum class Storage : std::uint8_t {
  as_given,  ///< Only to ask: the weight's own element type.
  exact,     ///< Only to ask: the narrowest of bf16, f16 and f32 that loses nothing. f64 stays f64.
  f64,
  f32,
  bf16,
  f16,
  int8,
  int4,
  int16,  ///< A scale for each 512 inputs. For models that must not lose accuracy.
  int6,
  int5,
  int3,
  int2,
  iq4,  ///< 16 levels from -127 to 113 that lie closer together near 0, as in GGUF's IQ4 types.
  fp4,  ///< E2M1, as in MXFP4. Its integers are twice its values: 0, ±1, ±2, ±3, ±4, ±6, ±8 and ±12.
};

/// How a quantized weight holds its scales and offsets. The numbers are stable.
enum class ScaleType : std::uint8_t {
  f32,
  f16,
  two_level,  ///< An i8 for each group, times an f16 factor for each 256 inputs.
  /// The same, but a group's scale and its offset are 0 to 15 and share a byte, as in Q2_K.
  two_level_nibbles,
  e8m0,  ///< A power of two in one byte, as in MXFP4. Only for fp4.
};

OARLOCK_API std::string_view name_of(Storage storage) noexcept;
/// The inverse of `name_of`. Throws on any other text.
OARLOCK_API Storage storage_named(std::string_view name);
OARLOCK_API std::string_view name_of(ScaleType type) noexcept;
OARLOCK_API ScaleType scale_type_named(std::string_view name);

/// The layout that this release writes. It is the same on every CPU.
inline constexpr int packed_layout_version = 1;
/// Marks a weight in a vendor's format, whose bytes mean nothing outside this process.
inline constexpr int vendor_layout_version = -1;

/// What makes a packed matrix a convolution's weight. Its inputs are then a group's channels at each tap in
/// turn.
struct KernelLayout {
  /// One to three sizes, and then zeros. A plain matrix has only zeros, here and in `groups`.
  std::array<std::int32_t, 3> shape = {};
  std::int32_t groups = 0;
  bool is_transposed = false;

  constexpr int axes() const noexcept {
    return shape[0] == 0 ? 0 : shape[1] == 0 ? 1 : shape[2] == 0 ? 2 : 3;
  }
  constexpr std::int64_t taps() const noexcept {
    std::int64_t count = 1;
    for (const std::int32_t size : shape) count *= size == 0 ? 1 : size;
    return count;
  }

  friend bool operator==(const KernelLayout&, const KernelLayout&) = default;
};

/// All that is needed to read a packed weight's bytes.
struct PackedLayout {
  Storage storage = Storage::f32;
  std::int64_t outputs = 0;
  std::int64_t inputs = 0;
  /// The inputs that share a scale in integer storage; 0 if all do.
  std::int64_t group_size = 0;
  /// Whether each group has a zero point too.
  bool has_zero_points = false;
  int version = packed_layout_version;
  ScaleType scale_type = ScaleType::f32;
  /// Whether each group has an offset, in place of a zero point. Its integers then count from 0.
  bool has_offsets = false;
  KernelLayout kernel = {};

  friend bool operator==(const PackedLayout&, const PackedLayout&) = default;
};

/// The bytes that a weight of this layout takes. Throws if the layout is not valid.
OARLOCK_API std::size_t packed_size(const PackedLayout& layout);

/// The precision of a layer's multiplications. The numbers are stable.
enum class Arithmetic : std::uint8_t {
  full,  ///< That of the activations.
  bf16,  ///< Activations are rounded to bf16. Needs bf16 storage.
  /// Activations are quantized to int8 in groups of 32, or of 256 against two-level scales. Needs a storage
  /// that has groups. Against int8 with one scale for each output, a whole row is one group.
  int8,
  int16,  ///< Activations are quantized to int16 in blocks of 512. Needs int16 storage.
};

OARLOCK_API std::string_view name_of(Arithmetic arithmetic) noexcept;
/// The inverse of `name_of`. Throws on any other text.
OARLOCK_API Arithmetic arithmetic_named(std::string_view name);

/// What a program may need to know of a storage, so that it keeps no list of them.
struct StorageTraits {
  int bits;  ///< Of one value, without its scale. 0 for the two that only ask.
  bool is_integer;
  /// Whether it takes a group size, a scale type and the options for rounding.
  bool has_groups;
  Arithmetic arithmetic;       ///< The narrow one that it runs under, or else `full`.
  int file_version;            ///< The first version of the packed file that holds it.
  std::int64_t default_group;  ///< 0 for the float storages.
};

OARLOCK_API StorageTraits traits_of(Storage storage);

}  // namespace oarlock
