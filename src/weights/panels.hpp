#pragma once

#include <algorithm>
#include <bit>

#include "core/checks.hpp"
#include "kernels/product/narrow.hpp"
#include "oarlock/packed.hpp"

namespace oarlock {

struct detail::PackedAccess {
  using State = PackedWeight::State;
  static State& state(PackedWeight& weight) { return weight.state_; }
};

constexpr bool is_quantized(Storage storage) { return kernels::format_of(storage).is_quantized; }
/// Whether its groups, scales and rounding are the user's to choose.
constexpr bool has_groups(Storage storage) {
  return kernels::format_of(storage).arithmetic == Arithmetic::int8;
}
constexpr bool is_narrow(Storage storage) { return storage != Storage::f32 && storage != Storage::f64; }

inline bool is_in_vendor_format(const PackedWeight& weight) {
  return weight.layout().version == vendor_layout_version && weight.place().is_cpu();
}

inline void refuse_vendor_format(const char* operation, bool is_vendor_format) {
  if (is_vendor_format)
    fail(ErrorCode::unsupported, "{}: MKL's format serves only pack, repack and linear", operation);
}

/// Where each part of a packed weight lies: the panels, then their scales, then their zero points or offsets.
struct Panels {
  /// `layout` is valid.
  Panels(const PackedLayout& given, const void* bytes)
      : layout(given),
        dtype(given.storage == Storage::f64 ? DType::f64 : DType::f32),
        data(static_cast<std::byte*>(const_cast<void*>(bytes))),
        // Shifts, as these are found on every call and a division would show on a small layer.
        column_shift(dtype == DType::f64 ? 3 : 4),
        step_shift(std::countr_zero(static_cast<unsigned>(kernels::format_of(given.storage).steps_per_line))),
        line_bytes(kernels::format_of(given.storage).line_bytes),
        count((given.outputs + width() - 1) >> column_shift),
        stride(lines(given.inputs) * line_bytes),
        groups(!is_quantized(given.storage) ? 0
               : given.group_size == 0      ? 1
                                            : ceil_div(given.inputs, given.group_size)) {}

  explicit Panels(const PackedWeight& weight) : Panels(weight.layout(), weight.bytes().data()) {
    refuse_vendor_format("packed weight", is_in_vendor_format(weight));
  }

  /// The outputs in one panel.
  Index width() const { return Index{1} << column_shift; }
  Index steps_per_line() const { return Index{1} << step_shift; }
  Index lines(Index inputs) const { return (inputs + steps_per_line() - 1) >> step_shift; }
  Index group_size() const {
    return layout.group_size == 0 ? lines(layout.inputs) << step_shift : layout.group_size;
  }
  /// How many two-level factors an output has for its scales, and as many for its offsets.
  Index factors() const {
    return layout.scale_type == ScaleType::two_level ? ceil_div(layout.inputs, kernels::inputs_per_factor)
                                                     : 0;
  }

  /// The line that holds a weight.
  std::byte* line(Index output, Index input) const {
    return data + (output >> column_shift) * stride + (input >> step_shift) * line_bytes;
  }

  /// These three begin at the first group of the panel that holds an output. Each group has 16 entries.
  kernels::GroupTable scales(Index output) const { return table(count * stride, output); }
  kernels::GroupTable offsets(Index output) const { return table(count * stride + table_bytes(), output); }
  std::int8_t* zero_points(Index output) const {
    return reinterpret_cast<std::int8_t*>(data + count * stride + table_bytes()) +
           (output >> column_shift) * groups * width();
  }

  Index bytes() const {
    return count * stride + table_bytes() * (layout.has_offsets ? 2 : 1) +
           (layout.has_zero_points ? round_up(count * groups * width(), cache_line) : 0);
  }

  /// Points a block's right operand at the weights from [output, input], which begin a panel and a line.
  void attach(kernels::Block& block, kernels::Groups& block_groups, Index output, Index input) const {
    block.b = line(output, input);
    block.b_line_stride = line_bytes;
    block.b_panel_stride = stride;
    if (groups == 0) return;
    block_groups = {.scale_type = layout.scale_type,
                    .scales = scales(output),
                    .offsets = layout.has_offsets ? offsets(output) : kernels::GroupTable{},
                    .zero_points = layout.has_zero_points ? zero_points(output) : nullptr,
                    .per_panel = groups,
                    .factors_per_panel = factors(),
                    .size = group_size(),
                    .first = groups == 1 || input == 0 ? 0 : input / layout.group_size,
                    .first_input = input};
    block.groups = &block_groups;
  }

  kernels::Region region(Index output, Index outputs, Index input, Index inputs) const {
    return {line(output, input), lines(inputs) * line_bytes, stride, (outputs + width() - 1) >> column_shift};
  }

  /// The bytes that `widen` writes for each panel.
  Index widened_stride(Index inputs) const { return (lines(inputs) << step_shift) * cache_line; }

  /// Decodes narrow weights into f32 panels.
  void widen(Isa isa, Index output, Index outputs, Index input, Index inputs, float* out) const {
    kernels::Block block{};
    kernels::Groups block_groups;
    block.columns = outputs;
    block.depth = inputs;
    attach(block, block_groups, output, input);
    kernels::narrow_kernels(isa, layout).widen(block, out, widened_stride(inputs));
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
  Index entry_bytes() const { return kernels::bytes_of_entry(layout.scale_type); }
  Index table_bytes() const { return count * width() * (groups * entry_bytes() + factors() * 2); }

  kernels::GroupTable table(Index start, Index output) const {
    const Index first = output >> column_shift << column_shift;
    std::byte* all_factors = data + start + count * width() * groups * entry_bytes();
    return {data + start + first * groups * entry_bytes(),
            reinterpret_cast<Float16*>(all_factors) + first * factors()};
  }
};

/// A packed weight is in the place of another operand, and shares no byte with it.
inline void check_apart(const Checks& check, const PackedWeight& weight, const char* name,
                        const ConstView& operand) {
  check.place(name, operand, weight.place());
  const auto first = reinterpret_cast<std::uintptr_t>(weight.bytes().data());
  if (byte_range(operand).meets({first, first + weight.bytes().size()})) [[unlikely]] {
    check.apart("the packed weight",
                ConstView(weight.bytes().data(), DType::u8, {weight.bytes().size()}, weight.place()), name,
                operand);
  }
}

}  // namespace oarlock
