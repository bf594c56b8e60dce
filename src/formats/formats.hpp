#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "core/dtypes.hpp"
#include "oarlock/storage.hpp"

// One record for each storage. Packing, the kernels, files and the interfaces all read it.
//
// A `line` holds one or more steps of depth for the 16 columns of a panel. In most formats each column has a
// 32-bit word in each 64 bytes of it. docs/file-format.md describes the same layouts in words.

namespace oarlock {

/// The columns of a panel, in all but f64.
inline constexpr Index panel_width = 16;
inline constexpr Index inputs_per_factor = 256;

/// The same bits of each byte in one of a column's words.
struct Slice {
  int word = 0;
  int shift = 0;
  int bits = 0;

  /// That many low bits of each byte.
  constexpr std::uint32_t mask() const { return 0x01010101U * ((1U << bits) - 1); }
};

/// Four integers, one to a byte. Each is its slices joined, from its lowest bits.
struct Quad {
  std::array<Slice, 3> slices;

  /// How many of an integer's bits lie below a slice.
  constexpr int bits_below(int slice) const {
    return slice == 0 ? 0 : bits_below(slice - 1) + slices[slice - 1].bits;
  }
};

struct Format {
  Storage storage;
  std::string_view name;
  /// The type that holds one value, once it is out of its line.
  DType element = DType::f32;
  int bits = 0;
  int steps_per_line = 1;
  /// Whether a column's steps share its words. Otherwise the line has one step after another.
  bool has_words = true;
  /// For 8 bits or fewer: where the line's integers lie, and how many neighbouring inputs share a byte.
  std::array<Quad, 8> quads = {};
  int inputs_per_byte = 1;
  /// The integers that the codes of four bits stand for. Without them a code is its two's complement.
  std::array<std::int8_t, 16> levels = {};
  /// The narrow arithmetic that it runs under, beside full.
  Arithmetic arithmetic = Arithmetic::full;
  Index default_group = 0;
  /// Under integer arithmetic, the most inputs that are summed before they are scaled.
  int longest_run = 0;
  /// With up to this many rows, tiles decode the weights as they multiply. More repay decoding them once.
  Index most_rows_to_decode = 0;
  /// The first version of the packed file that holds it.
  int file_version = 1;

  constexpr bool is_narrow() const { return bits < 32; }
  constexpr bool is_integer() const { return element == DType::i8 || element == DType::i16; }
  /// Whether its groups, scales and rounding are the user's to choose.
  constexpr bool has_groups() const { return arithmetic == Arithmetic::int8; }
  /// Every group's size is a multiple of this.
  constexpr int group_multiple() const { return std::clamp(steps_per_line, 8, 16); }
  constexpr bool has_levels() const { return levels[1] != 0; }
  constexpr int lowest() const { return has_levels() ? std::ranges::min(levels) : -middle(); }
  constexpr int highest() const { return has_levels() ? std::ranges::max(levels) : middle() - 1; }
  /// Whether 16 bits hold the products of that many of its integers with int8 activations.
  constexpr bool sums_in_16_bits(int inputs) const { return -lowest() * 127 * inputs <= 32767; }
  /// What an unsigned integer exceeds its stored, signed form by.
  constexpr int middle() const { return 1 << (bits - 1); }
  constexpr int words() const { return is_narrow() ? bits * steps_per_line / 32 : 1; }
  constexpr int line_bytes() const { return words() * static_cast<int>(cache_line); }

  /// For whole bytes: where a value begins in its line.
  constexpr Index byte_of(Index step, Index column) const {
    return has_words ? 4 * column + step * (bits / 8) : (step * panel_width + column) * (bits / 8);
  }

  /// The step that a byte of a quad holds, and the reverse.
  constexpr int step_of(int quad, int byte) const {
    return (quad / inputs_per_byte * 4 + byte) * inputs_per_byte + quad % inputs_per_byte;
  }
  constexpr int quad_of(int step) const {
    return step / (4 * inputs_per_byte) * inputs_per_byte + step % inputs_per_byte;
  }
  constexpr int byte_in_quad(int step) const { return step / inputs_per_byte % 4; }
};

/// A quad that is one slice.
constexpr Quad whole(Slice slice) { return {{slice}}; }

/// In the order of `Storage`.
inline constexpr auto formats = std::to_array<Format>({
    {.storage = Storage::as_given, .name = "as_given"},
    {.storage = Storage::exact, .name = "exact"},
    {.storage = Storage::f64, .name = "f64", .element = DType::f64, .bits = 64, .has_words = false},
    {.storage = Storage::f32, .name = "f32", .element = DType::f32, .bits = 32},
    {.storage = Storage::bf16,
     .name = "bf16",
     .element = DType::bf16,
     .bits = 16,
     .steps_per_line = 2,
     .arithmetic = Arithmetic::bf16,
     .most_rows_to_decode = 24},
    {.storage = Storage::f16,
     .name = "f16",
     .element = DType::f16,
     .bits = 16,
     .steps_per_line = 2,
     .has_words = false,  // As the conversion instruction wants it.
     .most_rows_to_decode = 24},
    {.storage = Storage::int8,
     .name = "int8",
     .element = DType::i8,
     .bits = 8,
     .steps_per_line = 4,
     .quads = {whole({.bits = 8})},
     .arithmetic = Arithmetic::int8,
     .default_group = 32,
     .longest_run = 32,
     .most_rows_to_decode = 12},
    {.storage = Storage::int4,
     .name = "int4",
     .element = DType::i8,
     .bits = 4,
     .steps_per_line = 8,
     .quads = {whole({.bits = 4}), whole({.shift = 4, .bits = 4})},
     .inputs_per_byte = 2,
     .arithmetic = Arithmetic::int8,
     .default_group = 32,
     .longest_run = 32,
     .most_rows_to_decode = 12},
    {.storage = Storage::int16,
     .name = "int16",
     .element = DType::i16,
     .bits = 16,
     .steps_per_line = 2,
     .arithmetic = Arithmetic::int16,
     .default_group = 512,
     .longest_run = 512,
     .most_rows_to_decode = 12,
     .file_version = 2},
    {.storage = Storage::int6,
     .name = "int6",
     .element = DType::i8,
     .bits = 6,
     .steps_per_line = 16,
     .quads = {whole({.word = 0, .bits = 6}), whole({.word = 1, .bits = 6}), whole({.word = 2, .bits = 6}),
               Quad{{Slice{.word = 0, .shift = 6, .bits = 2}, Slice{.word = 1, .shift = 6, .bits = 2},
                     Slice{.word = 2, .shift = 6, .bits = 2}}}},
     .arithmetic = Arithmetic::int8,
     .default_group = 32,
     .longest_run = 16,  // 16 bits must hold the sums of its pairs.
     .file_version = 2},
    {.storage = Storage::int5,
     .name = "int5",
     .element = DType::i8,
     .bits = 5,
     .steps_per_line = 32,
     .quads = {whole({.word = 0, .bits = 5}), whole({.word = 1, .bits = 5}), whole({.word = 2, .bits = 5}),
               whole({.word = 3, .bits = 5}), whole({.word = 4, .bits = 5}),
               Quad{{Slice{.word = 0, .shift = 5, .bits = 3}, Slice{.word = 1, .shift = 5, .bits = 2}}},
               Quad{{Slice{.word = 2, .shift = 5, .bits = 3}, Slice{.word = 3, .shift = 5, .bits = 2}}},
               Quad{{Slice{.word = 4, .shift = 5, .bits = 3}, Slice{.word = 1, .shift = 7, .bits = 1},
                     Slice{.word = 3, .shift = 7, .bits = 1}}}},
     .arithmetic = Arithmetic::int8,
     .default_group = 32,
     .longest_run = 32,
     .file_version = 3},
    {.storage = Storage::int3,
     .name = "int3",
     .element = DType::i8,
     .bits = 3,
     .steps_per_line = 32,
     .quads = {whole({.word = 0, .bits = 3}), whole({.word = 0, .shift = 3, .bits = 3}),
               whole({.word = 1, .bits = 3}), whole({.word = 1, .shift = 3, .bits = 3}),
               whole({.word = 2, .bits = 3}), whole({.word = 2, .shift = 3, .bits = 3}),
               Quad{{Slice{.word = 0, .shift = 6, .bits = 2}, Slice{.word = 2, .shift = 6, .bits = 1}}},
               Quad{{Slice{.word = 1, .shift = 6, .bits = 2}, Slice{.word = 2, .shift = 7, .bits = 1}}}},
     .arithmetic = Arithmetic::int8,
     .default_group = 16,
     .longest_run = 16,  // The groups of Q3_K and Q2_K.
     .file_version = 3},
    {.storage = Storage::int2,
     .name = "int2",
     .element = DType::i8,
     .bits = 2,
     .steps_per_line = 16,
     .quads = {whole({.bits = 2}), whole({.shift = 2, .bits = 2}), whole({.shift = 4, .bits = 2}),
               whole({.shift = 6, .bits = 2})},
     .arithmetic = Arithmetic::int8,
     .default_group = 16,
     .longest_run = 16,
     .file_version = 3},
    {.storage = Storage::iq4,
     .name = "iq4",
     .element = DType::i8,
     .bits = 4,
     .steps_per_line = 8,
     .quads = {whole({.bits = 4}), whole({.shift = 4, .bits = 4})},
     .levels = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
     .arithmetic = Arithmetic::int8,
     .default_group = 32,
     .longest_run = 32,
     .most_rows_to_decode = 12,
     .file_version = 3},
    {.storage = Storage::fp4,
     .name = "fp4",
     .element = DType::i8,
     .bits = 4,
     .steps_per_line = 8,
     .quads = {whole({.bits = 4}), whole({.shift = 4, .bits = 4})},
     .levels = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
     .arithmetic = Arithmetic::int8,
     .default_group = 32,
     .longest_run = 32,
     .most_rows_to_decode = 12,
     .file_version = 3},
});

/// Every line's steps divide this.
inline constexpr Index most_steps_per_line =
    std::ranges::max(formats, {}, &Format::steps_per_line).steps_per_line;

constexpr bool is_known(Storage storage) { return static_cast<std::size_t>(storage) < formats.size(); }
constexpr const Format& format_of(Storage storage) { return formats[static_cast<std::size_t>(storage)]; }
static_assert(std::ranges::all_of(formats,
                                  [](const Format& each) { return &format_of(each.storage) == &each; }));

/// The storage that holds a type's values as they are, or else `as_given`.
constexpr Storage storage_for(DType dtype) {
  const auto* found = std::ranges::find_if(formats, [&](const Format& format) {
    return format.element == dtype && format.bits == 8 * bytes_of(dtype);
  });
  return found == formats.end() || dtype == DType::i16 ? Storage::as_given : found->storage;
}

/// The names of the storages that pass a test, for a message: "f32, bf16 or f16".
std::string storages_that(bool (*test)(const Format&));
inline std::string storages_with_groups() {
  return storages_that([](const Format& format) { return format.has_groups(); });
}

/// The largest norm of a block of int16 before rounding, which adds under 12. 46,312² is under 2³¹, so by
/// Cauchy–Schwarz no partial sum of two blocks' products leaves 32 bits.
inline constexpr float int16_norm = 46300;

/// Adding this to a small float leaves the nearest integer in its low bits.
inline constexpr float rounding_shift = 0x1.8p23F;

/// Whether each scale is an integer times a factor.
constexpr bool has_factors(ScaleType type) {
  return type == ScaleType::two_level || type == ScaleType::two_level_nibbles;
}

/// Of one entry in a table of scales.
constexpr Index bytes_of(ScaleType type) {
  return type == ScaleType::f32 ? 4 : type == ScaleType::f16 ? 2 : 1;
}

/// An e8m0 scale is 2 to the power of its byte less this. It is one more than in MXFP4, as fp4's integers are
/// twice its values.
inline constexpr int e8m0_bias = 128;

/// Whether a group's values are more than its integers times its scale.
constexpr bool is_shifted(const PackedLayout& layout) { return layout.has_zero_points || layout.has_offsets; }

constexpr bool suits_convolution(Storage storage) {
  return is_known(storage) && format_of(storage).bits >= 8 && storage != Storage::f64;
}

/// Whether a weight's integers can be summed over the whole depth before they are scaled.
constexpr bool has_one_plain_scale(const PackedLayout& layout) {
  return layout.storage == Storage::int8 && !is_shifted(layout) && layout.scale_type == ScaleType::f32 &&
         (layout.group_size == 0 || layout.group_size >= layout.inputs);
}
/// The most inputs whose products of bytes cannot overflow 32 bits.
inline constexpr Index most_inputs_for_one_scale = Index{1} << 17;

inline constexpr Index newest_file_version =
    std::ranges::max(formats, {}, &Format::file_version).file_version;

/// The first version of the packed file that holds a layout.
constexpr Index file_version_of(const PackedLayout& layout) {
  const int of_groups = layout.scale_type > ScaleType::two_level || layout.kernel.axes() > 0 ? 3
                        : layout.scale_type != ScaleType::f32 || layout.has_offsets          ? 2
                                                                                             : 1;
  return std::max(format_of(layout.storage).file_version, of_groups);
}

}  // namespace oarlock
