#pragma once

#include <bit>

#include "formats/formats.hpp"

namespace oarlock {

/// Scales or offsets: panel after panel, 16 entries for each group, and 16 factors for each 256 inputs.
struct GroupTable {
  void* entries = nullptr;
  Float16* factors = nullptr;
  /// Where scales and offsets share their bytes: the first bit of this table's half.
  int shift = 0;
};

/// The groups of quantized panels, from a block's first column.
struct Groups {
  Storage storage = Storage::as_given;
  ScaleType scale_type = ScaleType::f32;
  GroupTable scales = {};
  GroupTable offsets = {};
  const std::int8_t* zero_points = nullptr;
  /// What the integers count from, if there are offsets.
  float middle = 0;
  Index per_panel = 0;
  Index factors_per_panel = 0;
  Index size = 0;
  /// Where the block begins.
  Index first = 0;
  Index first_input = 0;
};

/// Where each part of a packed weight lies: the panels, then their scales, then their zero points or offsets.
struct Panels {
  /// `layout` is valid.
  Panels(const PackedLayout& given, const void* bytes)
      : layout(given),
        dtype(given.storage == Storage::f64 ? DType::f64 : DType::f32),
        data(static_cast<std::byte*>(const_cast<void*>(bytes))),
        // Shifts, as these are found on every call and a division would show on a small layer.
        column_shift(dtype == DType::f64 ? 3 : 4),
        step_shift(std::countr_zero(static_cast<unsigned>(format().steps_per_line))),
        line_bytes(format().line_bytes()),
        count((given.outputs + width() - 1) >> column_shift),
        stride(lines(given.inputs) * line_bytes),
        groups(!format().is_integer()  ? 0
               : given.group_size == 0 ? 1
                                       : ceil_div(given.inputs, given.group_size)) {}

  const Format& format() const { return format_of(layout.storage); }
  /// The outputs in one panel.
  Index width() const { return Index{1} << column_shift; }
  Index steps_per_line() const { return Index{1} << step_shift; }
  Index lines(Index inputs) const { return (inputs + steps_per_line() - 1) >> step_shift; }
  Index group_size() const {
    return layout.group_size == 0 ? lines(layout.inputs) << step_shift : layout.group_size;
  }
  /// Under integer arithmetic, the inputs that are summed before they are scaled. They lie in one group.
  int run() const {
    const Index most = format().longest_run, size = layout.group_size;
    return static_cast<int>(size == 0 ? most : std::min(most, size & -size));
  }
  /// How many two-level factors an output has for its scales, and as many for its offsets.
  Index factors() const {
    return has_factors(layout.scale_type) ? ceil_div(layout.inputs, inputs_per_factor) : 0;
  }

  /// The line that holds a weight, and for whole bytes the weight itself.
  std::byte* line(Index output, Index input) const {
    return data + (output >> column_shift) * stride + (input >> step_shift) * line_bytes;
  }
  std::byte* value(Index output, Index input) const {
    return line(output, input) + format().byte_of(input & (steps_per_line() - 1), output & (width() - 1));
  }

  /// These three begin at the first group of the panel that holds an output. Each group has 16 entries.
  GroupTable scales(Index output) const { return table(count * stride, output); }
  GroupTable offsets(Index output) const {
    if (!shares_entries()) return table(count * stride + table_bytes(), output);
    const GroupTable shared = scales(output);
    return {.entries = shared.entries, .factors = shared.factors + count * width() * factors(), .shift = 4};
  }
  std::int8_t* zero_points(Index output) const {
    return reinterpret_cast<std::int8_t*>(data + count * stride + table_bytes()) +
           (output >> column_shift) * groups * width();
  }

  /// From [output, input], which begin a panel and a line.
  Groups groups_from(Index output, Index input) const {
    return {.storage = layout.storage,
            .scale_type = layout.scale_type,
            .scales = scales(output),
            .offsets = layout.has_offsets ? offsets(output) : GroupTable{},
            .zero_points = layout.has_zero_points ? zero_points(output) : nullptr,
            .middle = static_cast<float>(format().middle()),
            .per_panel = groups,
            .factors_per_panel = factors(),
            .size = group_size(),
            .first = groups == 1 || input == 0 ? 0 : input / layout.group_size,
            .first_input = input};
  }

  Index bytes() const {
    const Index of_offsets = shares_entries() ? count * width() * factors() * 2 : table_bytes();
    return count * stride + table_bytes() + (layout.has_offsets ? of_offsets : 0) +
           (layout.has_zero_points ? round_up(count * groups * width(), cache_line) : 0);
  }

  PackedLayout layout;
  DType dtype;  // Of the sums.
  std::byte* data;
  int column_shift;
  int step_shift;
  int line_bytes;
  Index count;
  Index stride;
  Index groups;

 private:
  bool shares_entries() const { return layout.scale_type == ScaleType::two_level_nibbles; }
  Index entry_bytes() const { return bytes_of(layout.scale_type); }
  Index table_bytes() const { return count * width() * (groups * entry_bytes() + factors() * 2); }

  GroupTable table(Index start, Index output) const {
    const Index first = output >> column_shift << column_shift;
    std::byte* all_factors = data + start + count * width() * groups * entry_bytes();
    return {.entries = data + start + first * groups * entry_bytes(),
            .factors = reinterpret_cast<Float16*>(all_factors) + first * factors()};
  }
};

}  // namespace oarlock
