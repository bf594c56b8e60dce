#pragma once

#include <algorithm>

#include "core/checks.hpp"
#include "kernels/product/narrow.hpp"
#include "oarlock/packed.hpp"

namespace oarlock {

struct detail::PackedAccess {
  using State = PackedWeight::State;
  static State& state(PackedWeight& weight) { return weight.state_; }
};

constexpr bool is_quantized(Storage storage) { return storage == Storage::int8 || storage == Storage::int4; }
constexpr bool is_narrow(Storage storage) { return storage != Storage::f32 && storage != Storage::f64; }

inline bool is_in_vendor_format(const PackedWeight& weight) {
  return weight.layout().version == vendor_layout_version && weight.place().is_cpu();
}

inline void refuse_vendor_format(const char* operation, bool is_vendor_format) {
  if (is_vendor_format)
    fail(ErrorCode::unsupported, "{}: MKL's format serves only pack, repack and linear", operation);
}

/// Where each part of a packed weight lies: the panels, then their scales, then their zero points.
struct Panels {
  /// `layout` is valid.
  Panels(const PackedLayout& given, const void* bytes)
      : layout(given),
        dtype(given.storage == Storage::f64 ? DType::f64 : DType::f32),
        data(static_cast<std::byte*>(const_cast<void*>(bytes))),
        // Shifts, as these are found on every call and a division would show on a small layer.
        column_shift(dtype == DType::f64 ? 3 : 4),
        step_shift(__builtin_ctzll(static_cast<std::uint64_t>(kernels::steps_per_line(given.storage)))),
        count((given.outputs + width() - 1) >> column_shift),
        stride(((given.inputs + steps_per_line() - 1) >> step_shift) * cache_line),
        groups(!is_quantized(given.storage) ? 0
               : given.group_size == 0      ? 1
                                            : ceil_div(given.inputs, given.group_size)) {}

  explicit Panels(const PackedWeight& weight) : Panels(weight.layout(), weight.bytes().data()) {
    refuse_vendor_format("packed weight", is_in_vendor_format(weight));
  }

  /// The outputs in one panel.
  Index width() const { return Index{1} << column_shift; }
  Index steps_per_line() const { return Index{1} << step_shift; }
  Index group_size() const {
    return layout.group_size == 0 ? stride / cache_line * steps_per_line() : layout.group_size;
  }

  /// The line that holds a weight.
  std::byte* line(Index output, Index input) const {
    return data + (output >> column_shift) * stride + (input >> step_shift) * cache_line;
  }
  /// The 16 scales of the panel that holds an output.
  float* scales(Index output, Index group) const {
    return reinterpret_cast<float*>(data + count * stride) + group_index(output, group);
  }
  std::int8_t* zero_points(Index output, Index group) const {
    return reinterpret_cast<std::int8_t*>(data + count * (stride + groups * cache_line)) +
           group_index(output, group);
  }

  Index bytes() const {
    return count * (stride + groups * cache_line) +
           (layout.has_zero_points ? round_up(count * groups * width(), cache_line) : 0);
  }

  /// Points a block's right operand at the weights from [output, input], which begin a panel and a line.
  void attach(kernels::Block& block, kernels::Groups& block_groups, Index output, Index input) const {
    block.b = line(output, input);
    block.b_line_stride = cache_line;
    block.b_panel_stride = stride;
    if (groups == 0) return;
    const Index group = groups == 1 ? 0 : input / layout.group_size;
    block_groups = {.scales = scales(output, group),
                    .zero_points = layout.has_zero_points ? zero_points(output, group) : nullptr,
                    .per_panel = groups,
                    .size = group_size(),
                    .left_in_first = (group + 1) * group_size() - input};
    block.groups = &block_groups;
  }

  kernels::Region region(Index output, Index outputs, Index input, Index inputs) const {
    return {line(output, input), ((inputs + steps_per_line() - 1) >> step_shift) * cache_line, stride,
            (outputs + width() - 1) >> column_shift};
  }

  /// The bytes that `widen` writes for each panel.
  Index widened_stride(Index inputs) const {
    return (inputs + steps_per_line() - 1) >> step_shift << step_shift << 6;
  }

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
  Index count;
  Index stride;
  Index groups;

 private:
  Index group_index(Index output, Index group) const {
    return ((output >> column_shift) * groups + group) * width();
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
