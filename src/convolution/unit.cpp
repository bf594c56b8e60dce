#include "convolution/unit.hpp"

#include <algorithm>

#include "weights/matrix.hpp"

namespace oarlock::convolving {
namespace {

Box box_at(const Problem& problem, const Plan& plan, Index number) {
  Box box{.corner = {}, .sizes = plan.box};
  for (int at = line_axis; at >= 0; --at) {
    const Index outputs = problem.axes[at].outputs, count = plan.boxes[at];
    if (count == 1) continue;
    box.corner[at] = even_split(outputs, count, number % count);
    box.sizes[at] = even_split(outputs, count, number % count + 1) - box.corner[at];
    number /= count;
  }
  return box;
}

/// Of `count` channels from `first`, in whole panels.
Range slice_at(Index first, Index count, Index slices, Index slice) {
  const auto boundary = [&](Index at) {
    return first + std::min(even_split(ceil_div(count, panel_width), slices, at) * panel_width, count);
  };
  return {boundary(slice), boundary(slice + 1)};
}

}  // namespace

/// Neighbours share their weights, or by channel their pixels.
Unit unit_at(const Problem& problem, const Plan& plan, Index number) {
  if (plan.method.is_by_channel()) {
    const Index first = number % plan.slices * plan.column_block;
    const Range channels{first, std::min(first + plan.column_block, problem.output_channels)};
    return {.box = box_at(problem, plan, number / plan.slices), .inputs = channels, .outputs = channels};
  }
  const Index boxes = product_of(plan.boxes), slice = number / boxes, group = slice / plan.slices;
  const Index inputs = problem.group_inputs(), outputs = problem.group_outputs();
  return {.box = box_at(problem, plan, number % boxes),
          .inputs = {group * inputs, (group + 1) * inputs},
          .outputs = slice_at(group * outputs, outputs, plan.slices, slice % plan.slices)};
}

Operands::Operands(const Problem& problem, const Plan& plan, Isa isa, Arena& arena)
    : problem_(problem),
      plan_(plan),
      isa_(isa),
      sums_stride_(padded_bytes(plan.column_block * Index{sizeof(float)})),
      window_(arena.take(plan.method.stages_x ? plan.window.bytes : 0)),
      sums_(arena.take(plan.method.stages_y ? product_of(plan.box) * sums_stride_ : 0)),
      room_(arena.take(plan.method.decoder != nullptr
                           ? plan.method.decoder->room_for(plan.method.depth_block, plan.column_block)
                           : 0)) {}

const void* Operands::window_of(const Unit& unit) const {
  if (window_ != nullptr) return stage_window(problem_, plan_, unit.box, unit.inputs, window_, isa_);
  Coordinates corner;
  for (int at = 0; at < axis_count; ++at)
    corner[at] = problem_.axes[at].start + unit.box.corner[at] * problem_.axes[at].stride;
  return problem_.x.from(corner, unit.inputs.begin).data;
}

Image Operands::sums_of(const Box& box, Index column) const {
  if (!plan_.method.stages_y) return problem_.y.from(box.corner, column);
  Image sums{.data = sums_};
  Index stride = sums_stride_ / Index{sizeof(float)};
  for (int at = line_axis; at >= 0; stride *= box.sizes[at--]) sums.strides[at] = stride;
  return sums;
}

void Operands::begin_columns(const Unit& unit, Index column, kernels::PixelBlock& block) const {
  const Image sums = sums_of(unit.box, column);
  block.c = sums.data;
  block.addend = nullptr;
  if (problem_.residual.data == nullptr) return;
  const Index first = std::max(column, unit.outputs.begin);
  const Image residual = problem_.residual.from(unit.box.corner, first);
  if (plan_.method.stages_y)
    copy_pixels(isa_, residual, sums.from({}, first - column), unit.box.sizes,
                column + block.columns - first);
  block.addend = plan_.method.stages_y ? sums.data : residual.data;
}

void Operands::begin_depth(Index column, Index step, bool is_last, kernels::PixelBlock& block) {
  const auto* bias = static_cast<const float*>(problem_.epilogue.bias);
  block.scale = problem_.scale != nullptr ? problem_.scale + column : nullptr;
  block.epilogue.bias = is_last && bias != nullptr ? bias + column : nullptr;
  block.epilogue.activation = is_last ? problem_.epilogue.activation : Activation::none;
  if (problem_.weight == nullptr) return;
  block.depth = std::min(plan_.method.depth_block, problem_.weight->layout.inputs - step);
  block.point_at(*problem_.weight, column, step, groups_);
  if (plan_.method.decoder != nullptr) plan_.method.decoder->unpack(block, room_);
}

void Operands::end_columns(const Unit& unit, Index column, const kernels::PixelBlock& block) const {
  if (!plan_.method.stages_y) return;
  const Index first = std::max(column, unit.outputs.begin);
  copy_pixels(isa_, sums_of(unit.box, column).from({}, first - column),
              problem_.y.from(unit.box.corner, first), unit.box.sizes, column + block.columns - first);
}

}  // namespace oarlock::convolving
