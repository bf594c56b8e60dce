// Packing integers as they are.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/convert.hpp"
#include "weights/encode.hpp"
#include "threads/parallel.hpp"

namespace oarlock {
namespace {

/// A matrix of i8 or u8, read as the signed numbers that are stored.
class Integers {
 public:
  Integers(const ConstView& view, Storage storage)
      : matrix_(Matrix::of(view)),
        offset_(view.dtype() == DType::i8  ? 0
                : storage == Storage::int8 ? 128
                                           : 8) {}

  int offset() const { return offset_; }
  int given(Index row, Index column) const {
    const auto* byte = static_cast<const std::uint8_t*>(matrix_.data) + row * matrix_.row_stride +
                       column * matrix_.column_stride;
    return offset_ == 0 && *byte >= 128 ? *byte - 256 : *byte;
  }
  int stored(Index row, Index column) const { return given(row, column) - offset_; }

 private:
  Matrix matrix_;
  int offset_;
};

void check_range(const char* name, const ConstView& view, Storage storage, int lowest, int highest) {
  const Integers integers(view, storage);
  for (Index row = 0; row < view.shape(0); ++row) {
    for (Index column = 0; column < view.shape()[1]; ++column) {
      if (const int stored = integers.stored(row, column); stored < lowest || stored > highest) {
        fail(ErrorCode::out_of_range, "pack_quantized: {}[{}, {}] is {}, which {} cannot hold", name, row,
             column, integers.given(row, column), name_of(storage));
      }
    }
  }
}

/// Zero points that are all in the middle of the range, as in Q4_0, cost nothing.
bool needs_zero_points(const QuantizedWeight& weight, Storage storage) {
  if (!weight.zero_points) return weight.values.dtype() == DType::u8;
  const Integers points(weight.zero_points, storage);
  for (Index row = 0; row < weight.zero_points.shape(0); ++row) {
    for (Index group = 0; group < weight.zero_points.shape(1); ++group) {
      if (points.stored(row, group) != 0) return true;
    }
  }
  return false;
}

void write_groups(const QuantizedWeight& weight, const Panels& panels) {
  const Storage storage = panels.layout.storage;
  const Matrix scales = Matrix::of(weight.scales);
  const ConvertRun read = converter(scales.dtype, DType::f32);
  for (Index output = 0; output < panels.layout.outputs; ++output) {
    const Index lane = output % panels.width();
    for (Index group = 0; group < panels.groups; ++group) {
      float& scale = panels.scales(output, group)[lane];
      read(scales.from(output, group).data, 0, &scale, 0, 1);
      if (!std::isfinite(scale) || (scale != 0 && std::abs(scale) < smallest_scale)) {
        fail(ErrorCode::invalid_argument,
             "pack_quantized: scales[{}, {}] is {} but must be finite, and 0 or at least 2^-100", output,
             group, scale);
      }
      if (!panels.layout.has_zero_points) continue;
      const int point = weight.zero_points ? Integers(weight.zero_points, storage).stored(output, group)
                                           : -Integers(weight.values, storage).offset();
      panels.zero_points(output, group)[lane] = static_cast<std::int8_t>(point);
    }
  }
}

void write_values(const ConstView& values, const Panels& panels, const ContextState& context) {
  std::fill_n(panels.data, panels.bytes(), std::byte{0});
  const Integers integers(values, panels.layout.storage);
  const Index steps = panels.steps_per_line();
  const int bits = 32 >> panels.step_shift;
  const int threads = threads_for(context, static_cast<double>(values.size()), 16384);
  parallel_ranges(context, threads, values.shape(0), panels.width(), [&](Index begin, Index end) {
    for (Index output = begin; output < end; ++output) {
      for (Index input = 0; input < panels.layout.inputs; input += steps) {
        std::uint32_t lane = 0;
        for (Index step = 0; step < std::min(steps, panels.layout.inputs - input); ++step) {
          lane |= static_cast<std::uint32_t>(integers.stored(output, input + step) & ((1 << bits) - 1))
                  << (bits * step);
        }
        std::memcpy(panels.line(output, input) + (output & (panels.width() - 1)) * sizeof lane, &lane,
                    sizeof lane);
      }
    }
  });
}

}  // namespace

void encode_integers(const ConstView& weight, const Panels& panels, const ContextState& context) {
  write_values(weight, panels, context);
  std::fill_n(panels.scales(0, 0), panels.count * panels.groups * panels.width(), 1.0F);
}

PackedWeight pack_quantized(const QuantizedWeight& weight, const PackOptions& options,
                            const Context& context) {
  constexpr Checks check("pack_quantized");
  if (!is_quantized(options.storage)) {
    fail(ErrorCode::invalid_argument, "pack_quantized: the storage is {} but must be int8 or int4",
         name_of(options.storage));
  }
  check.rank("values", weight.values, 2);
  check.on_cpu(weight.values.place());
  if (!is_byte(weight.values.dtype())) check.dtype("values", weight.values, DType::i8);
  PackedLayout layout = layout_for(weight.values, options.storage, options.group_size);

  const Dims group_shape{layout.outputs, Panels(layout, nullptr).groups};
  check.shape("scales", weight.scales, group_shape);
  check.place("scales", weight.scales, Place::cpu());
  if (!is_half(weight.scales.dtype())) check.dtype("scales", weight.scales, DType::f32);
  if (weight.zero_points) {
    check.shape("zero_points", weight.zero_points, group_shape);
    check.place("zero_points", weight.zero_points, Place::cpu());
    check.dtype("zero_points", weight.zero_points, weight.values.dtype());
    check_range("zero_points", weight.zero_points, layout.storage, -128, 127);
  }
  if (layout.storage == Storage::int4) check_range("values", weight.values, layout.storage, -8, 7);
  layout.has_zero_points = needs_zero_points(weight, layout.storage);

  PackedWeight packed = allocate_weight(layout);
  const Panels panels(packed);
  write_values(weight.values, panels, state_of(context));
  write_groups(weight, panels);
  return packed;
}

}  // namespace oarlock
