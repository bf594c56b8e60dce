#include "weights/rows.hpp"

#include <algorithm>
#include <array>

namespace oarlock {
namespace {

constexpr Index width = kernels::narrow_panel_columns;
constexpr Index stretch = 256;

template <class T>
void set(const View& part, Index row, Index column, T value) {
  if (part) *static_cast<T*>(Matrix::of(part).from(row, column).data) = value;
}

float entry_of(const kernels::GroupTable& table, const Panels& panels, Index group, Index lane) {
  const Index entry = group * width + lane;
  switch (panels.layout.scale_type) {
    case ScaleType::f32: return static_cast<const float*>(table.entries)[entry];
    case ScaleType::f16: return static_cast<float>(static_cast<const Float16*>(table.entries)[entry]);
    case ScaleType::two_level: break;
  }
  const Float16 factor =
      table.factors[group * panels.group_size() / kernels::inputs_per_factor * width + lane];
  return static_cast<float>(factor) *
         static_cast<float>(static_cast<const std::int8_t*>(table.entries)[entry]);
}

/// Widening with scales of 1 gives the integers themselves.
void read_integers(const Panels& panels, Index first, Index count, const View& out, Isa isa) {
  std::array<float, width> ones{};
  ones.fill(1);
  const kernels::Groups unscaled{.scales = {ones.data()}, .size = stretch};
  alignas(cache_line) std::array<float, stretch * width> widened;
  for (Index input = 0; input < panels.layout.inputs; input += stretch) {
    kernels::Block block{};
    block.columns = width;
    block.depth = std::min(stretch, panels.layout.inputs - input);
    block.b = panels.line(first, input);
    block.b_line_stride = panels.line_bytes;
    block.groups = &unscaled;
    kernels::narrow_kernels(isa, {.storage = panels.layout.storage}).widen(block, widened.data(), 0);
    copy_matrix(isa, {widened.data(), DType::f32, 1, width}, Matrix::of(out).from(first, input), count,
                block.depth);
  }
}

}  // namespace

void read_rows(const Panels& panels, Index first, Index count, const Matrix& out, Isa isa) {
  const Index inputs = panels.layout.inputs;
  const Index lane = first & (panels.width() - 1);
  const auto rows_in = [&](void* panel) {
    return Matrix{panel, panels.dtype, 1, panels.width()}.from(lane, 0);
  };
  if (!is_narrow(panels.layout.storage))
    return copy_matrix(isa, rows_in(panels.line(first, 0)), out, count, inputs);

  alignas(cache_line) std::array<float, stretch * width> widened;
  for (Index input = 0; input < inputs; input += stretch) {
    const Index length = std::min(stretch, inputs - input);
    panels.widen(isa, first - lane, panels.width(), input, length, widened.data());
    copy_matrix(isa, rows_in(widened.data()), out.from(0, input), count, length);
  }
}

void read_quantized_panel(const Panels& panels, Index first, const QuantizedParts& parts, Isa isa) {
  const PackedLayout& layout = panels.layout;
  const Index count = std::min(width, layout.outputs - first);
  if (parts.values) read_integers(panels, first, count, parts.values, isa);
  const auto lowest =
      static_cast<std::int8_t>(layout.has_offsets ? -kernels::format_of(layout.storage).middle() : 0);
  for (Index lane = 0; lane < count; ++lane) {
    for (Index group = 0; group < panels.groups; ++group) {
      set(parts.scales, first + lane, group, entry_of(panels.scales(first), panels, group, lane));
      set(parts.zero_points, first + lane, group,
          layout.has_zero_points ? panels.zero_points(first)[group * width + lane] : lowest);
      set(parts.offsets, first + lane, group,
          layout.has_offsets ? entry_of(panels.offsets(first), panels, group, lane) : 0.0F);
    }
  }
}

}  // namespace oarlock
