#include "io/safetensors/importers.hpp"

#include <algorithm>
#include <bit>

#include "formats/panels.hpp"
#include "io/gguf/blocks.hpp"
#include "io/gguf/types.hpp"
#include "io/model_state.hpp"
#include "io/safetensors/float8.hpp"
#include "io/stacks.hpp"
#include "oarlock/vector.hpp"

namespace oarlock::io {
namespace {

/// Its stored bytes are those of the layer's values.
Record imported(const Model& model, const QuantizedLayer& layer, const PackedLayout& layout) {
  Record record = state_in(model).source_of(*layer.values).record;
  record.entry = {layer.name, std::string(layer.scheme), {}, {layout.outputs, layout.inputs}, layout};
  record.size = static_cast<Index>(packed_size(layout));
  return record;
}

/// A record for a matrix, or for each of a stack. `convert(matrix, out, context)` writes one.
template <class Convert>
std::vector<Record> each_matrix(const Model& model, const QuantizedLayer& layer, const PackedLayout& layout,
                                bool is_stack, const Convert& convert) {
  const Index count = is_stack ? layer.values->shape[0] : 1;
  std::vector<Record> records;
  for (Index matrix = 0; matrix < count; ++matrix) {
    Record& record = records.emplace_back(imported(model, layer, layout));
    if (is_stack) {
      record.entry.name = name_in_stack(layer.name, matrix);
      record.stored.size /= count;
      record.stored.offset += matrix * record.stored.size;
      record.checksum.reset();
    }
    record.convert = [=](const File&, std::span<std::byte> out, const Context& context) {
      convert(matrix, out, context);
    };
  }
  return records;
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

/// How many of `length` elements share each of `count` scales. The last block may be short, so the numbers
/// alone do not always tell. `stated` is what `setting` says, if anything.
Index block_length(Index length, Index count, const std::set<Index>& stated, const char* setting) {
  const auto fits = [&](Index block) { return (block > 0 ? (length - 1) / block + 1 : 1) == count; };
  std::set<Index> fitting;
  std::ranges::copy_if(stated, std::inserter(fitting, fitting.end()), fits);
  if (!stated.empty() && fitting.empty()) {
    refuse_scheme("its {} is {}, but it has {} scales along a side of {}", setting, *stated.begin(), count,
                  length);
  }
  if (count == 1) return length;
  if (stated.empty() && length % count == 0) {
    fitting.insert(length / count);
    const auto power_of_two = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(length / count)));
    if (fits(power_of_two)) fitting.insert(power_of_two);
  }
  if (fitting.size() != 1)
    refuse_scheme("it has {} scales along a side of {}, and needs one {} to place them", count, length,
                  setting);
  return *fitting.begin();
}

/// Where each scale of a matrix in fp8, or of each matrix of a stack, applies.
struct ScaleGrid {
  ScaleGrid(const QuantizedLayer& layer, const QuantizationConfig& config) {
    const std::vector<Index>& shape = layer.values->shape;
    std::vector<Index> grid = layer.scales->shape;
    if (shape.size() > 3 || grid.size() > shape.size() || layer.values->bytes.empty())
      refuse_scheme("only a matrix or a stack of them, with scales of no more axes, can be imported");
    const bool is_stack = shape.size() == 3;
    // Scales [experts, n] could run along either side of each matrix, unless only one side has that length.
    if (is_stack && grid.size() == 2 && grid[1] > 1) {
      if ((grid[1] == shape[1]) == (grid[1] == shape[2]))
        refuse_scheme("its {} scales for each expert do not say which side they run along", grid[1]);
      if (grid[1] == shape[2]) grid.insert(grid.begin() + 1, 1);
    }
    if (!is_stack && grid.size() == 1 && grid[0] > 1 &&
        (grid[0] != shape[0] || (grid[0] == shape[1] && !config.scales_outputs))) {
      refuse_scheme("its {} scales have one axis, and do not say which side of [{}, {}] they run along",
                    grid[0], shape[0], shape[1]);
    }
    grid.resize(shape.size(), 1);
    if (is_stack && grid[0] != 1 && grid[0] != shape[0])
      refuse_scheme("it has {} experts, but scales for {}", shape[0], grid[0]);
    const std::size_t first = is_stack ? 1 : 0;
    columns = grid[first + 1];
    for_each_matrix = is_stack && grid[0] > 1 ? grid[1] * columns : 0;
    for (std::size_t axis = 0; axis < 2; ++axis) {
      const Index length = shape[first + axis], count = grid[first + axis];
      std::set<Index> stated = axis == 1 && !config.block ? config.group_sizes : std::set<Index>{};
      stated.erase(-1);
      if (config.block) stated = {(*config.block)[axis]};
      // Even among blocks, a layer may have one scale, or one for each output.
      if (count == 1 || count == length) stated.clear();
      block[axis] = block_length(length, count, stated, "weight_block_size");
    }
  }

  std::array<Index, 2> block{};
  Index columns = 0;
  /// 0 if all share them.
  Index for_each_matrix = 0;
};

void convert_fp8(const Model& model, const QuantizedLayer& layer, const ScaleGrid& grid, bool divides,
                 Index matrix, std::span<std::byte> out, const Context& context) {
  const Index inputs = layer.values->shape.back(), outputs = layer.values->shape.rbegin()[1];
  const Float8Values levels = float8_values(layer.values->type_name).value();
  const Tensor scales = read_as(DType::f32, model, *layer.scales);
  constexpr Index panel = 16;
  Tensor rows(DType::f32, {panel, inputs});
  std::vector<std::byte> codes;
  for (Index first = 0; first < outputs; first += panel) {
    const Index count = std::min(panel, outputs - first);
    codes.resize(static_cast<std::size_t>(count * inputs));
    state_in(model).copy_stored_part(*layer.values, (matrix * outputs + first) * inputs, codes);
    const std::byte* code = codes.data();
    auto* value = rows.data<float>();
    for (Index output = first; output < first + count; ++output) {
      const float* row_scales =
          scales.data<float>() + matrix * grid.for_each_matrix + output / grid.block[0] * grid.columns;
      for (Index input = 0; input < inputs; ++input) {
        const float level = levels[static_cast<std::size_t>(*code++)],
                    scale = row_scales[input / grid.block[1]];
        *value++ = divides ? level / scale : level * scale;
      }
    }
    out = out.subspan(pack_into(rows.view().slice(0, 0, count), out, {}, context).bytes().size());
  }
}

const gguf::Type& mxfp4_type() { return *gguf::find_type(gguf::Mxfp4::number); }

/// Through GGUF's blocks, a slab at a time. Here neighbours share a byte, and there values that are 16 apart.
void convert_mxfp4(const Model& model, const QuantizedLayer& layer, Index matrix, const Panels& panels,
                   const Context& context) {
  const Index outputs = panels.layout.outputs, slab = round_up(ceil_div(65536, panels.groups), panel_width);
  std::vector<gguf::Byte> scales;
  std::vector<gguf::Field<16>> pairs;
  std::vector<gguf::Mxfp4> blocks;
  for (Index first = 0; first < outputs; first += slab) {
    const auto count = static_cast<std::size_t>(std::min(slab, outputs - first) * panels.groups);
    const Index start = (matrix * outputs + first) * panels.groups;
    scales.resize(count);
    pairs.resize(count);
    blocks.resize(count);
    state_in(model).copy_stored_part(*layer.scales, start, std::as_writable_bytes(std::span(scales)));
    state_in(model).copy_stored_part(*layer.values, 16 * start, std::as_writable_bytes(std::span(pairs)));
    std::ranges::transform(scales, pairs, blocks.begin(), [](gguf::Byte scale, const gguf::Field<16>& given) {
      const gguf::Sixteen even = gguf::nibbles(given, 0), odd = gguf::nibbles(given, 1);
      const gguf::Sixteen low = __builtin_shufflevector(even, odd, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21,
                                                        6, 22, 7, 23),
                          high = __builtin_shufflevector(even, odd, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13,
                                                         29, 14, 30, 15, 31);
      return gguf::Mxfp4{.d = scale, .q = std::bit_cast<gguf::Field<16>>(low | high << 4)};
    });
    gguf::convert_rows(mxfp4_type(), std::as_bytes(std::span(blocks)), panels, first, context);
  }
}

/// How GPTQ and AWQ pack integers into i32 along one axis of a matrix.
struct BitFields {
  Index bits;
  /// AWQ puts the even ones of eight in a word's lower half.
  bool is_interleaved = false;

  Index per_word() const { return 32 / bits; }
  std::uint32_t mask() const { return (1U << bits) - 1; }
  /// A word with 1 in each field.
  std::uint32_t ones() const { return ~0U / mask(); }

  /// u8 [columns of `words`, fields] if packed down the columns, and else [fields, rows of `words`].
  /// `added` goes to each whole word, so it carries from field to field.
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
        const auto word =
            static_cast<std::uint32_t>(from[row * from_strides[0] + at * from_strides[1]]) + added;
        for (Index field = 0; field < per_word(); ++field) {
          const Index place = is_interleaved ? field / 2 + field % 2 * 4 : field;
          to[row * to_strides[0] + (at * per_word() + field) * to_strides[1]] =
              static_cast<std::uint8_t>(word >> place * bits & mask());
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
  if (const ModelEntry* scaled = layer.others[2])
    refuse_scheme("its {} cannot be imported", shown(scaled->name));
  return *zeros;
}

void check_bits(Index bits, const QuantizationConfig& config) {
  if (!config.bits.empty() && !config.bits.contains(bits))
    refuse_scheme("its configuration says {} bits, but its tensors have {}", *config.bits.begin(), bits);
}

bool are_all(const Tensor& bytes, int value) {
  return std::ranges::all_of(std::span(bytes.data<std::uint8_t>(), bytes.size()),
                             [&](int byte) { return byte == value; });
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
  const bool has_zero_points = !are_all(points, fields.bits == 8 ? 128 : 8);
  Record record =
      imported(model, layer,
               {options.storage, points.shape(0), inputs, groups == 1 ? 0 : group_size, has_zero_points});
  record.convert = [=](const File&, std::span<std::byte> out, const Context& context) {
    const Tensor values = fields.transposed(model.read(layer.values->name), !fields.is_interleaved);
    const Tensor scales = read_as(DType::f32, model, *layer.scales), zeros = zero_points();
    std::ranges::copy(pack_quantized({values, scales.t(), zeros}, options, context).bytes(), out.begin());
  };
  return record;
}

/// A configuration that names no format means the first. With none, only a symmetric layer shows its format:
/// in the first, every zero point is 1 below the middle.
void check_unnamed_format(const Tensor& stored_zero_points, Index bits, const QuantizationConfig& config) {
  const int middle = 1 << (bits - 1);
  if (are_all(stored_zero_points, middle))
    refuse_scheme("its zero points are those of gptq_v2, but no configuration gives its checkpoint_format");
  if (!config.is_given && !are_all(stored_zero_points, middle - 1)) {
    refuse_scheme(
        "no configuration says whether its checkpoint_format is gptq or gptq_v2, and its zero points fit "
        "both; "
        "put its config.json or quantize_config.json beside it");
  }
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

std::vector<Record> import_fp8(const Model& model, const QuantizedLayer& layer,
                               const QuantizationConfig& config) {
  check_scales(*layer.scales);
  check_bits(8, config);
  if (config.divides && !layer.scales->name.ends_with("_scale_inv"))
    refuse_scheme("its weight_scale_semantics are inverse, but {} is not named so",
                  shown(layer.scales->name));
  const ScaleGrid grid(layer, config);
  const std::vector<Index>& shape = layer.values->shape;
  return each_matrix(
      model, layer, {Storage::f32, shape.rbegin()[1], shape.back()}, shape.size() == 3,
      [=, divides = config.divides](Index matrix, std::span<std::byte> out, const Context& context) {
        convert_fp8(model, layer, grid, divides, matrix, out, context);
      });
}

std::vector<Record> import_mxfp4(const Model& model, const QuantizedLayer& layer,
                                 const QuantizationConfig& config) {
  check_bits(4, config);
  if (std::ranges::any_of(config.group_sizes, [](Index size) { return size != 32; }) || config.block)
    refuse_scheme("its configuration has other groups than those of 32 inputs");
  if (const ModelEntry* other = layer.others[0] != nullptr ? layer.others[0] : layer.others[1])
    refuse_scheme("its {} cannot be imported", shown(other->name));
  const bool has_blocks = layer.values->name.ends_with("blocks");
  if (!has_blocks && config.scheme != mxfp4_scheme)
    refuse_scheme("no configuration gives its format as mxfp4-pack-quantized");
  const std::vector<Index>& grid = layer.scales->shape;
  const bool has_byte_scales =
      !layer.scales->layout && (layer.scales->type_name == "U8" || layer.scales->type_name == "F8_E8M0");
  if (layer.values->type_name != "U8" || !has_byte_scales || grid.size() < 2 || grid.size() > 3 ||
      layer.scales->bytes.empty())
    refuse_scheme("it needs values and scales in U8, for a matrix or a stack of them");
  std::vector<Index> expected = grid;
  has_blocks ? expected.push_back(16) : static_cast<void>(expected.back() *= 16);
  if (layer.values->shape != expected)
    refuse_scheme("its values do not have 16 bytes for each of its scales");
  const PackedLayout layout = mxfp4_type().layout_for(grid.rbegin()[1], 32 * grid.back());
  return each_matrix(model, layer, layout, grid.size() == 3,
                     [=](Index matrix, std::span<std::byte> out, const Context& context) {
                       convert_mxfp4(model, layer, matrix, Panels(layout, out.data()), context);
                     });
}

Record import_gptq(const Model& model, const QuantizedLayer& layer, const QuantizationConfig& config) {
  const Index outputs = layer.values->shape[1], zero_words = checked_zero_points(layer).shape[1];
  const BitFields fields{32 * zero_words / outputs};
  if ((fields.bits != 2 && fields.bits != 4 && fields.bits != 8) || zero_words * fields.per_word() != outputs)
    refuse_scheme("it has {} bits, and only 2, 4 and 8 can be imported", fields.bits);
  check_bits(fields.bits, config);
  const Index inputs = layer.values->shape[0] * fields.per_word(), groups = layer.scales->shape[0];
  const ModelEntry* group_of_input = layer.others[1];
  if (group_of_input == nullptr && config.reorders_inputs && groups > 1)
    refuse_scheme("its inputs are reordered (desc_act), and it has no g_idx");
  std::set<Index> stated = config.group_sizes;
  if (group_of_input != nullptr) {
    const Index size = group_size_from(read_as(DType::i64, model, *group_of_input), inputs);
    if (groups > 1 && !stated.empty() && !stated.contains(size))
      refuse_scheme("its group_size is {}, but g_idx has groups of {}", *stated.begin(), size);
    stated = {size};
  }
  if (!config.lowers_zero_points.has_value())
    check_unnamed_format(fields.transposed(model.read(layer.others[0]->name), false), fields.bits, config);
  return import_integers(model, layer, fields, inputs, block_length(inputs, groups, stated, "group_size"),
                         config.lowers_zero_points.value_or(true) ? fields.ones() : 0);
}

Record import_awq(const Model& model, const QuantizedLayer& layer, const QuantizationConfig& config) {
  const Index inputs = layer.values->shape[0], words = layer.values->shape[1];
  if (checked_zero_points(layer).shape[1] != words || layer.scales->shape[1] != 8 * words ||
      layer.others[1] != nullptr)
    refuse_scheme("only its GEMM layout, in 4 bits, can be imported");
  check_bits(4, config);
  return import_integers(model, layer, {4, true}, inputs,
                         block_length(inputs, layer.scales->shape[0], config.group_sizes, "group_size"), 0);
}

}  // namespace oarlock::io
