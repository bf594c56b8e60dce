#include "weights/rows.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/product/narrow.hpp"

namespace oarlock {
namespace {

constexpr Index width = panel_width;
constexpr Index stretch = 256;

template <class T>
void set(const View& part, Index row, Index column, T value) {
  if (part) *static_cast<T*>(Matrix::of(part).from(row, column).data) = value;
}

float entry_of(const GroupTable& table, const Panels& panels, Index group, Index lane) {
  const Index entry = group * width + lane;
  switch (panels.layout.scale_type) {
    case ScaleType::f32: return static_cast<const float*>(table.entries)[entry];
    case ScaleType::f16: return static_cast<float>(static_cast<const Float16*>(table.entries)[entry]);
    case ScaleType::e8m0:
      return std::ldexp(1.0F, static_cast<const std::uint8_t*>(table.entries)[entry] - e8m0_bias);
    case ScaleType::two_level:
    case ScaleType::two_level_nibbles: break;
  }
  const auto byte = static_cast<const std::int8_t*>(table.entries)[entry];
  const Float16 factor = table.factors[group * panels.group_size() / inputs_per_factor * width + lane];
  return static_cast<float>(factor) * static_cast<float>(panels.layout.scale_type == ScaleType::two_level
                                                             ? byte
                                                             : byte >> table.shift & 15);
}

/// Copies `count` rows of narrow weights from `first`, which lie in one panel. `unscaled` gives their
/// integers.
void decode_rows(const Panels& panels, Index first, Index count, const Matrix& out, bool unscaled, Isa isa) {
  const Index lane = first % width;
  const PackedLayout layout = unscaled ? PackedLayout{.storage = panels.layout.storage} : panels.layout;
  const kernels::Scheme& scheme = kernels::narrow_schemes(isa, layout).decoded_once;
  std::array<float, width> ones{};
  ones.fill(1);
  alignas(cache_line) std::array<float, stretch * width> decoded;
  for (Index input = 0; input < panels.layout.inputs; input += stretch) {
    kernels::Block block;
    Groups groups;
    block.columns = width;
    block.depth = std::min(stretch, panels.layout.inputs - input);
    block.point_at(panels, first - lane, input, groups);
    if (unscaled) groups = {.scales = {.entries = ones.data()}, .size = stretch};
    scheme.unpack(block, reinterpret_cast<std::byte*>(decoded.data()));
    copy_matrix(isa, {&decoded[lane], DType::f32, 1, width}, out.from(0, input), count, block.depth);
  }
}

}  // namespace

void read_rows(const Panels& panels, Index first, Index count, const Matrix& out, Isa isa) {
  if (panels.format().is_narrow()) return decode_rows(panels, first, count, out, /*unscaled=*/false, isa);
  copy_matrix(isa, {panels.value(first, 0), panels.dtype, 1, panels.width()}, out, count,
              panels.layout.inputs);
}

void read_quantized_panel(const Panels& panels, Index first, const QuantizedParts& parts, Isa isa) {
  const PackedLayout& layout = panels.layout;
  const Index count = std::min(width, layout.outputs - first);
  if (parts.values)
    decode_rows(panels, first, count, Matrix::of(parts.values).from(first, 0), /*unscaled=*/true, isa);
  const auto lowest = static_cast<std::int8_t>(layout.has_offsets ? -format_of(layout.storage).middle() : 0);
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
