// Packing integers as they are.

#include <algorithm>
#include <array>
#include <cmath>

#include "core/convert.hpp"
#include "threads/parallel.hpp"
#include "weights/encode.hpp"

namespace oarlock {
namespace {

/// A matrix of i8 or u8, read as the signed numbers that are stored.
class Integers {
 public:
  Integers(const ConstView& view, Storage storage)
      : matrix_(Matrix::of(view)), offset_(view.dtype() == DType::i8 ? 0 : format_of(storage).middle()) {}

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

template <class Test>
void check_each(const char* name, const ConstView& view, Storage storage, std::string_view holder,
                const Test& fits) {
  const Integers integers(view, storage);
  for (Index row = 0; row < view.shape(0); ++row) {
    for (Index column = 0; column < view.shape()[1]; ++column) {
      if (!fits(integers.stored(row, column))) {
        fail(ErrorCode::out_of_range, "pack_quantized: {}[{}, {}] is {}, which {} cannot hold", name, row,
             column, integers.given(row, column), holder);
      }
    }
  }
}

/// Zero points that are all in the middle of the range, as in Q4_0, cost nothing.
bool needs_zero_points(const QuantizedWeight& weight, Storage storage) {
  if (!weight.zero_points) return weight.values.dtype() == DType::u8 && !weight.offsets;
  const Integers points(weight.zero_points, storage);
  for (Index row = 0; row < weight.zero_points.shape(0); ++row) {
    for (Index group = 0; group < weight.zero_points.shape(1); ++group) {
      if (points.stored(row, group) != 0) return true;
    }
  }
  return false;
}

float number_at(const ConstView& view, Index row, Index column) {
  float number = 0;
  converter(view.dtype(), DType::f32)(Matrix::of(view).from(row, column).data, 0, &number, 0, 1);
  return number;
}

/// Scales or offsets, as given.
struct GivenTable {
  const char* name;
  const ConstView& entries;
  const char* factors_name;
  const ConstView& factors;
  GroupTable (Panels::*target)(Index) const;

  void check(const Checks& checks, const Panels& panels) const {
    checks.shape(name, entries, {panels.layout.outputs, panels.groups});
    checks.place(name, entries, Place::cpu());
    if (!has_factors(panels.layout.scale_type)) {
      if (!is_half(entries.dtype())) checks.dtype(name, entries, DType::f32);
      if (factors)
        fail(ErrorCode::invalid_argument, "pack_quantized: {} need two-level scales", factors_name);
      return;
    }
    checks.dtype(name, entries, DType::i8);
    checks.shape(factors_name, factors, {panels.layout.outputs, panels.factors()});
    checks.place(factors_name, factors, Place::cpu());
    checks.dtype(factors_name, factors, DType::f16);
    if (panels.layout.scale_type == ScaleType::two_level_nibbles)
      check_each(name, entries, Storage::int8, "four bits",
                 [](int entry) { return entry >= 0 && entry < 16; });
  }

  void write(const Panels& panels) const {
    const ScaleType type = panels.layout.scale_type;
    for (Index output = 0; output < panels.layout.outputs; ++output) {
      const GroupTable table = (panels.*target)(output);
      const Index lane = output % panels.width();
      for (Index group = 0; group < panels.groups; ++group) {
        const float value = has_factors(type)
                                ? static_cast<float>(Integers(entries, Storage::int8).given(output, group))
                                : storable_at(name, entries, output, group, type);
        set_entry(table, type, group * panels.width() + lane, value);
      }
      for (Index factor = 0; factor < panels.factors(); ++factor) {
        table.factors[factor * panels.width() + lane] =
            Float16(storable_at(factors_name, factors, output, factor, ScaleType::f16));
      }
    }
  }

  static float storable_at(const char* name, const ConstView& view, Index row, Index column, ScaleType type) {
    const float value = number_at(view, row, column);
    if (type == ScaleType::e8m0) {
      if (int power = 0; std::frexp(value, &power) == 0.5F && power - 1 >= -e8m0_bias) return value;
      fail(ErrorCode::invalid_argument,
           "pack_quantized: {}[{}, {}] is {}, but in e8m0 must be a power of two from 2^-128", name, row,
           column, value);
    }
    if (!std::isfinite(value) || (value != 0 && std::abs(value) < smallest_scale)) {
      fail(ErrorCode::invalid_argument,
           "pack_quantized: {}[{}, {}] is {} but must be finite, and 0 or at least 2^-100", name, row, column,
           value);
    }
    if (type == ScaleType::f16 && static_cast<float>(Float16(value)) != value) {
      fail(ErrorCode::invalid_argument, "pack_quantized: {}[{}, {}] is {}, which f16 cannot hold", name, row,
           column, value);
    }
    return value;
  }
};

void write_zero_points(const QuantizedWeight& weight, const Panels& panels) {
  const Storage storage = panels.layout.storage;
  for (Index output = 0; output < panels.layout.outputs; ++output) {
    for (Index group = 0; group < panels.groups; ++group) {
      const int point = weight.zero_points ? Integers(weight.zero_points, storage).stored(output, group)
                                           : -Integers(weight.values, storage).offset();
      panels.zero_points(output)[group * panels.width() + output % panels.width()] =
          static_cast<std::int8_t>(point);
    }
  }
}

/// The integers pass through f32, which holds them exactly, so that the one encoder of each storage serves.
void write_values(const ConstView& values, const Panels& panels, const ContextState& context) {
  constexpr Index stretch = 64;
  std::fill_n(panels.data, panels.bytes(), std::byte{0});
  const Integers integers(values, panels.layout.storage);
  const kernels::Encoder encode = kernels::encoder(context.isa, panels.layout.storage);
  std::array<float, panel_width> ones{};
  ones.fill(1);
  const int threads = threads_for(context, static_cast<double>(values.size()), 16384);
  parallel_ranges(context, threads, values.shape(0), panel_width, [&](Index begin, Index end) {
    for (Index output = begin; output < end; output += panel_width) {
      for (Index input = 0; input < panels.layout.inputs; input += stretch) {
        const Index inputs = std::min(stretch, panels.layout.inputs - input);
        std::array<float, stretch * panel_width> panel{};
        for (Index lane = 0; lane < std::min(panel_width, end - output); ++lane) {
          for (Index step = 0; step < inputs; ++step) {
            panel[static_cast<std::size_t>(step * panel_width + lane)] =
                static_cast<float>(integers.stored(output + lane, input + step));
          }
        }
        encode(panel.data(), panels.lines(inputs), ones.data(), panels.line(output, input));
      }
    }
  });
}

}  // namespace

void encode_integers(const ConstView& weight, const Panels& panels, const ContextState& context) {
  write_values(weight, panels, context);
  for (Index entry = 0; entry < panels.count * panels.groups * panels.width(); ++entry)
    set_entry(panels.scales(0), panels.layout.scale_type, entry, 1);
}

PackedWeight pack_quantized(const QuantizedWeight& weight, const PackOptions& options,
                            const Context& context) {
  constexpr Checks check("pack_quantized");
  if (!is_known(options.storage) || !format_of(options.storage).has_groups()) {
    fail(ErrorCode::invalid_argument, "pack_quantized: the storage is {} but must be {}",
         name_of(options.storage), storages_with_groups());
  }
  if (options.search_scales || options.calibration)
    fail(ErrorCode::invalid_argument,
         "pack_quantized: it rounds nothing, so it takes no search_scales or calibration");
  check.rank("values", weight.values, 2);
  check.on_cpu(weight.values.place());
  const Format& format = format_of(options.storage);
  if (!is_byte(weight.values.dtype()) || format.has_levels()) check.dtype("values", weight.values, DType::i8);
  PackedLayout layout =
      layout_for(weight.values, options.storage, options, static_cast<bool>(weight.offsets));
  const bool has_one_scale = weight.scales.rank() == 2 && weight.scales.shape(1) == 1;
  if (layout.storage == Storage::int8 && options.group_size == 0 && has_one_scale) layout.group_size = 0;

  const Panels sizes(layout, nullptr);
  const Dims group_shape{layout.outputs, sizes.groups};
  const GivenTable scales{"scales", weight.scales, "scale_factors", weight.scale_factors, &Panels::scales};
  const GivenTable offsets{"offsets", weight.offsets, "offset_factors", weight.offset_factors,
                           &Panels::offsets};
  scales.check(check, sizes);
  if (weight.offsets) {
    offsets.check(check, sizes);
    if (weight.zero_points || weight.values.dtype() != DType::u8)
      fail(ErrorCode::invalid_argument, "pack_quantized: offsets need u8 values and no zero points");
  } else if (weight.offset_factors) {
    fail(ErrorCode::invalid_argument, "pack_quantized: offset_factors need offsets");
  }
  if (weight.zero_points) {
    check.shape("zero_points", weight.zero_points, group_shape);
    check.place("zero_points", weight.zero_points, Place::cpu());
    check.dtype("zero_points", weight.zero_points, weight.values.dtype());
    check_each("zero_points", weight.zero_points, layout.storage, format.name,
               [](int point) { return point >= -128 && point <= 127; });
  }
  if (layout.storage != Storage::int8) {
    check_each("values", weight.values, layout.storage, format.name,
               [&, lowest = format.lowest(), highest = format.highest()](int value) {
                 return format.has_levels() ? std::ranges::count(format.levels, value) > 0
                                            : value >= lowest && value <= highest;
               });
  }
  layout.has_zero_points = needs_zero_points(weight, layout.storage);

  PackedWeight packed = allocate_weight(layout);
  const Panels panels = panels_of(packed);
  write_values(weight.values, panels, state_of(context));
  scales.write(panels);
  if (layout.has_offsets) offsets.write(panels);
  if (layout.has_zero_points) write_zero_points(weight, panels);
  return packed;
}

}  // namespace oarlock
