#include "io/safetensors/importers.hpp"

#include <algorithm>

#include "io/model_state.hpp"
#include "io/safetensors/float8.hpp"
#include "oarlock/vector.hpp"

namespace oarlock::io {
namespace {

Record imported(const QuantizedLayer& layer, const PackedLayout& layout) {
  Record record;
  record.entry = {layer.name, std::string(layer.scheme), {}, {layout.outputs, layout.inputs},
                  layout,     layer.values->bytes};
  record.size = static_cast<Index>(packed_size(layout));
  return record;
}

Tensor read_as(DType dtype, const Model& model, const ModelEntry& entry) {
  const Tensor given = model.read(entry.name);
  Tensor converted(dtype, given.shape());
  copy(given, converted);
  return converted;
}

void check_scales(const ModelEntry& scales) {
  if (scales.layout || scales.bytes.empty() || scales.type_name.find('F') == std::string::npos)
    refuse_scheme("its scales, {}, are not a tensor of floating-point numbers", shown(scales.name));
}

/// How many of `length` elements share each of `count` scales.
Index block_length(Index length, Index count, std::optional<Index> stated) {
  constexpr Index usual = 128;
  if (count == 1) return length;
  for (const Index block : {stated.value_or(usual), length % count == 0 ? length / count : 0}) {
    if (block > 0 && (length - 1) / block + 1 == count) return block;
  }
  refuse_scheme("{} scales do not divide a side of {} into blocks", count, length);
}

/// How GPTQ and AWQ pack integers into i32 along one axis of a matrix.
struct BitFields {
  Index bits;
  /// AWQ puts the even ones of eight in a word's lower half.
  bool is_interleaved = false;

  Index per_word() const { return 32 / bits; }

  /// u8 [columns of `words`, fields] if packed down the columns, and else [fields, rows of `words`].
  Tensor transposed(const Tensor& words, bool is_packed_down, std::uint32_t added = 0) const {
    const ConstView source = is_packed_down ? words.t() : words.view();
    Tensor result(DType::u8, is_packed_down ? Dims{source.shape(0), source.shape(1) * per_word()}
                                            : Dims{source.shape(1) * per_word(), source.shape(0)});
    const View target = is_packed_down ? result.view() : result.t();
    const auto* from = source.data<std::int32_t>();
    auto* to = target.data<std::uint8_t>();
    const Dims &from_strides = source.strides(), &to_strides = target.strides();
    for (Index row = 0; row < source.shape()[0]; ++row) {
      for (Index at = 0; at < source.shape()[1]; ++at) {
        const auto word = static_cast<std::uint32_t>(from[row * from_strides[0] + at * from_strides[1]]);
        for (Index field = 0; field < per_word(); ++field) {
          const Index place = is_interleaved ? field / 2 + field % 2 * 4 : field;
          to[row * to_strides[0] + (at * per_word() + field) * to_strides[1]] =
              static_cast<std::uint8_t>(((word >> place * bits) + added) & ((1U << bits) - 1));
        }
      }
    }
    return result;
  }
};

/// Both schemes have scales [groups, outputs], and zero points packed along the outputs.
const ModelEntry& checked_zero_points(const QuantizedLayer& layer) {
  check_scales(*layer.scales);
  const ModelEntry* zeros = layer.others[0];
  const auto is_words = [](const ModelEntry* entry) {
    return entry != nullptr && entry->dtype == DType::i32 && entry->shape.size() == 2 &&
           !entry->bytes.empty();
  };
  if (!is_words(layer.values) || !is_words(zeros) || layer.scales->shape.size() != 2 ||
      layer.scales->shape[0] != zeros->shape[0])
    refuse_scheme("it needs qweight and qzeros as matrices of I32, and a row of qzeros for each of scales");
  return *zeros;
}

Record import_integers(const Model& model, const QuantizedLayer& layer, BitFields fields, Index inputs,
                       Index group_size, std::uint32_t zero_point_shortfall) {
  const Index groups = layer.scales->shape[0];
  if (ceil_div(inputs, group_size) != groups || (groups > 1 && group_size % 8 != 0))
    refuse_scheme("its {} groups do not divide {} inputs into multiples of 8", groups, inputs);
  const auto zero_points = [=] {
    return fields.transposed(model.read(layer.others[0]->name), false, zero_point_shortfall);
  };
  const PackOptions options{fields.bits == 8 ? Storage::int8 : Storage::int4, groups == 1 ? -1 : group_size};
  const Tensor points = zero_points();
  const bool has_zero_points =
      std::ranges::any_of(std::span(points.data<std::uint8_t>(), points.size()),
                          [&](int point) { return point != (fields.bits == 8 ? 128 : 8); });
  Record record = imported(
      layer, {options.storage, points.shape(0), inputs, groups == 1 ? 0 : group_size, has_zero_points});
  record.convert = [=](const FileBytes&, std::span<std::byte> out, const Context& context) {
    const Tensor values = fields.transposed(model.read(layer.values->name), !fields.is_interleaved);
    const Tensor scales = read_as(DType::f32, model, *layer.scales), zeros = zero_points();
    std::ranges::copy(pack_quantized({values, scales.t(), zeros}, options, context).bytes(), out.begin());
  };
  return record;
}

Index group_size_from(const Tensor& group_of_input, Index inputs) {
  if (group_of_input.shape() != Dims{inputs})
    refuse_scheme("g_idx does not have one group for each of {} inputs", inputs);
  const std::span groups(group_of_input.data<Index>(), static_cast<std::size_t>(inputs));
  const Index size = std::max<Index>(std::ranges::count(groups, 0), 1);
  for (Index input = 0; input < inputs; ++input) {
    if (groups[input] != input / size)
      refuse_scheme("its inputs are reordered (desc_act), which cannot be imported");
  }
  return size;
}

}  // namespace

Record import_fp8(const Model& model, const QuantizedLayer& layer, const QuantizationConfig& config) {
  check_scales(*layer.scales);
  const std::vector<Index>& shape = layer.values->shape;
  std::vector<Index> grid = layer.scales->shape;
  if (shape.size() != 2 || grid.size() > 2 || layer.values->bytes.empty())
    refuse_scheme("only a matrix with a matrix of scales can be imported");
  grid.resize(2, 1);
  const auto block = [&](std::size_t axis) {
    return block_length(shape[axis], grid[axis],
                        config.block ? std::optional((*config.block)[axis]) : std::nullopt);
  };
  Record record = imported(layer, {Storage::f32, shape[0], shape[1]});
  record.convert = [=, high = block(0), wide = block(1)](const FileBytes&, std::span<std::byte> out,
                                                         const Context& context) {
    const Float8Values levels = float8_values(layer.values->type_name).value();
    const Tensor scales = read_as(DType::f32, model, *layer.scales);
    constexpr Index panel = 16;
    Tensor rows(DType::f32, {panel, shape[1]});
    const std::byte* code = layer.values->bytes.data();
    for (Index first = 0; first < shape[0]; first += panel) {
      const Index count = std::min(panel, shape[0] - first);
      auto* value = rows.data<float>();
      for (Index output = first; output < first + count; ++output) {
        const float* scale = scales.data<float>() + output / high * grid[1];
        for (Index input = 0; input < shape[1]; ++input)
          *value++ = levels[static_cast<std::size_t>(*code++)] * scale[input / wide];
      }
      out = out.subspan(pack_into(rows.view().slice(0, 0, count), out, {}, context).bytes().size());
    }
  };
  return record;
}

Record import_gptq(const Model& model, const QuantizedLayer& layer, const QuantizationConfig& config) {
  if (!config.format.empty() && config.format != "gptq" && config.format != "gptq_v2")
    refuse_scheme("its format, {}, cannot be imported", shown(config.format));
  const Index outputs = layer.values->shape[1], zero_words = checked_zero_points(layer).shape[1];
  const BitFields fields{32 * zero_words / outputs};
  if ((fields.bits != 2 && fields.bits != 4 && fields.bits != 8) || zero_words * fields.per_word() != outputs)
    refuse_scheme("it has {} bits, and only 2, 4 and 8 can be imported", fields.bits);
  const Index inputs = layer.values->shape[0] * fields.per_word();
  const ModelEntry* group_of_input = layer.others[1];
  const Index group_size = group_of_input != nullptr
                               ? group_size_from(read_as(DType::i64, model, *group_of_input), inputs)
                               : block_length(inputs, layer.scales->shape[0], 0);
  // The first format stores each zero point less 1.
  return import_integers(model, layer, fields, inputs, group_size, config.format == "gptq_v2" ? 0 : 1);
}

Record import_awq(const Model& model, const QuantizedLayer& layer) {
  const Index inputs = layer.values->shape[0], words = layer.values->shape[1];
  if (checked_zero_points(layer).shape[1] != words || layer.scales->shape[1] != 8 * words)
    refuse_scheme("only its GEMM layout, in 4 bits, can be imported");
  return import_integers(model, layer, {4, true}, inputs, block_length(inputs, layer.scales->shape[0], 0), 0);
}

}  // namespace oarlock::io
