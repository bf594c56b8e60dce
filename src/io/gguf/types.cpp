#include "io/gguf/types.hpp"

#include <algorithm>

#include "core/dtypes.hpp"
#include "core/memory.hpp"
#include "io/gguf/blocks.hpp"
#include "io/gguf/restoring.hpp"
#include "threads/parallel.hpp"
#include "weights/weight.hpp"

namespace oarlock::io::gguf {
namespace {

constexpr Index width = panel_width;
constexpr Index slab_bytes = Index{1} << 20;
constexpr double bytes_per_thread = 32768;

/// Sets a column's entry in one of a run of rows of 16.
template <class T>
void put(void* rows, Index row, Index column, T value) {
  std::memcpy(static_cast<T*>(rows) + row * width + column, &value, sizeof value);
}

using Words = std::uint32_t __attribute__((vector_size(16)));
using Square = std::array<Words, 4>;

Square transposed(const Square& rows) {
  const auto lower = [](Words a, Words b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto upper = [](Words a, Words b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  const Square mixed{lower(rows[0], rows[2]), lower(rows[1], rows[3]), upper(rows[0], rows[2]),
                     upper(rows[1], rows[3])};
  return {lower(mixed[0], mixed[1]), upper(mixed[0], mixed[1]), lower(mixed[2], mixed[3]),
          upper(mixed[2], mixed[3])};
}

/// 16 bytes of a column's integers. Where neighbours share a byte they are 32 integers, as they are stored.
template <class Block>
Words words_of(const Block& block, int number) {
  if constexpr (format_of(Block::layout.storage).inputs_per_byte == 1)
    return reinterpret_cast<Words>(block.integers(number));
  const auto paired = [&](int part) {
    using Pairs = std::uint16_t __attribute__((vector_size(16)));
    const Pairs pairs = reinterpret_cast<Pairs>(block.integers(part)) & 0x0F0F;
    return reinterpret_cast<Sixteen>(pairs | pairs >> 4);
  };
  return reinterpret_cast<Words>(__builtin_shufflevector(paired(2 * number), paired(2 * number + 1), 0, 2, 4,
                                                         6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30));
}

/// Writes the integers of four neighbouring columns. `blocks` is the first one's, and only `count` of them
/// exist.
template <class Block>
void put_integers(const Block* blocks, Index stride, Index count, std::byte* out) {
  static constexpr Format format = format_of(Block::layout.storage);
  // Full bytes are stored as they come. Others are dealt to their slices, whole lines at a time.
  constexpr bool fills_bytes = format.bits * format.inputs_per_byte == 8;
  constexpr int inputs = fills_bytes ? 16 * format.inputs_per_byte : std::max(format.steps_per_line, 16);
  constexpr int squares = fills_bytes ? 1 : inputs / 16, line_quads = format.steps_per_line / 4;
#pragma GCC unroll 2
  for (int first = 0; first < elements_of<Block> / inputs * squares; first += squares) {
    std::array<Words, inputs * format.bits / 32> words{};
#pragma GCC unroll 2
    for (int square = 0; square < squares; ++square) {
      const auto column = [&](Index which) {
        return which < count ? words_of(blocks[which * stride], first + square) : Words{};
      };
      const Square quads = transposed({column(0), column(1), column(2), column(3)});
      if constexpr (fills_bytes) {
        words = quads;
      } else {
#pragma GCC unroll 12
        for (int i = 0; i < 12; ++i) {
          const int number = 4 * square + i / 3;
          const Quad& quad = format.quads[number % line_quads];
          const Slice slice = quad.slices[i % 3];
          words[number / line_quads * format.words() + slice.word] |=
              (quads[i / 3] >> quad.bits_below(i % 3) & slice.mask()) << slice.shift;
        }
      }
    }
#pragma GCC unroll 8
    for (const Words& word : words) std::memcpy(std::exchange(out, out + cache_line), &word, sizeof word);
  }
}

template <class Block>
[[gnu::flatten]] void convert_panel(Bytes source, const Panels& panels, Index output) {
  constexpr PackedLayout layout = Block::layout;
  constexpr int groups = elements_of<Block> / layout.group_size;
  const Index blocks = panels.layout.inputs / elements_of<Block>;
  const Index columns = std::min(width, panels.layout.outputs - output);
  const auto* rows = reinterpret_cast<const Block*>(source.data());
  const GroupTable scales = panels.scales(output),
                   offsets = layout.has_offsets ? panels.offsets(output) : scales;
  // Sixteen short rows at once defeat the CPU's prefetcher, so the next panel's are asked for in order.
  const auto* ahead = reinterpret_cast<const std::byte*>(rows + columns * blocks);
  const std::byte* end = source.data() + source.size();
  for (Index at = 0; at < blocks; ++at) {
    for (std::size_t asked = 0; asked < width * sizeof(Block) && end - ahead > cache_line;
         asked += cache_line)
      __builtin_prefetch(ahead += cache_line, 0, 2);
    std::byte* lines = panels.line(output, at * elements_of<Block>);
    for (Index column = 0; column < columns; column += 4)
      put_integers(rows + column * blocks + at, blocks, columns - column, lines + 4 * column);
    for (Index column = 0; column < columns; ++column) {
      const Block& block = rows[column * blocks + at];
#pragma GCC unroll 16
      for (int group = 0; group < groups; ++group) {
        put(scales.entries, at * groups + group, column, block.scale(group));
        if constexpr (requires { block.offset(group); })
          put(offsets.entries, at * groups + group, column, block.offset(group));
      }
      if constexpr (has_factors(layout.scale_type)) {
        put(scales.factors, at, column, block.d);
        if constexpr (layout.has_offsets) put(offsets.factors, at, column, -block.dmin);
      }
    }
  }
}

template <class Block>
constexpr Type quantized(std::uint32_t number, std::string_view name) {
  return {number, name,          elements_of<Block>,   sizeof(Block),
          {},     Block::layout, convert_panel<Block>, restore_row<Block>};
}

constexpr auto types = std::to_array<Type>({
    {0, "F32", 1, 4, DType::f32, {Storage::f32}},
    {1, "F16", 1, 2, DType::f16, {Storage::f16}},
    {30, "BF16", 1, 2, DType::bf16, {Storage::bf16}},
    {24, "I8", 1, 1, DType::i8},
    {25, "I16", 1, 2, DType::i16},
    {26, "I32", 1, 4, DType::i32},
    {27, "I64", 1, 8, DType::i64},
    {28, "F64", 1, 8, DType::f64},
    quantized<Q4_0>(2, "Q4_0"),
    quantized<Q4_1>(3, "Q4_1"),
    quantized<Q5_0>(6, "Q5_0"),
    quantized<Q5_1>(7, "Q5_1"),
    quantized<Q8_0>(8, "Q8_0"),
    quantized<Q2K>(10, "Q2_K"),
    quantized<Q3K>(11, "Q3_K"),
    quantized<Q4K>(12, "Q4_K"),
    quantized<Q5K>(13, "Q5_K"),
    quantized<Q6K>(14, "Q6_K"),
    quantized<Iq4Nl>(20, "IQ4_NL"),
    quantized<Iq4Xs>(23, "IQ4_XS"),
    quantized<Mxfp4>(Mxfp4::number, "MXFP4"),
    // clang-format off
    {9, "Q8_1"}, {15, "Q8_K"}, {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"}, {21, "IQ3_S"},
    {22, "IQ2_S"}, {29, "IQ1_M"}, {34, "TQ1_0"}, {35, "TQ2_0"}, {40, "NVFP4"}, {41, "Q1_0"}, {42, "Q2_0"},
    {43, "F8_E4M3"},
    // clang-format on
});

/// A slab at a time, so that the file's bytes do not add up to a second copy.
void convert_matrix(const File& file, const Type& type, Extent matrix, const PackedLayout& layout,
                    std::span<std::byte> out, const Context& context) {
  if (matrix.size == 0) return;
  const Panels panels(layout, out.data());
  const Index row_bytes = matrix.size / layout.outputs,
              slab = round_up(ceil_div(slab_bytes, row_bytes), width);
  const Scratch buffer(std::min(slab, layout.outputs) * row_bytes);
  for (Index first = 0; first < layout.outputs; first += slab) {
    const Index count = std::min(slab, layout.outputs - first);
    const std::span rows(buffer.data(), static_cast<std::size_t>(count * row_bytes));
    file.read(matrix.offset + first * row_bytes, rows);
    file.check_untouched();
    convert_rows(type, rows, panels, first, context);
  }
}

/// Each block is taken for a row of a matrix.
void dequantize(const File& file, const Type& type, Extent blocks, std::span<std::byte> out,
                const Context& context) {
  const PackedLayout layout = type.layout_for(blocks.size / type.block_bytes, type.block_elements);
  const std::size_t size = packed_size(layout);
  const Scratch scratch(static_cast<Index>(size));
  convert_matrix(file, type, blocks, layout, {scratch.data(), size}, context);
  const PackedWeight packed = PackedWeight::borrow({scratch.data(), size}, layout);
  unpack(packed, View(out.data(), DType::f32, packed.shape()), context);
}

}  // namespace

const Type* find_type(std::uint32_t number) {
  const auto* type = std::ranges::find(types, number, &Type::number);
  return type == types.end() ? nullptr : type;
}

const Type& type_numbered(std::uint32_t number, const std::string& tensor) {
  const Type* type = find_type(number);
  if (type == nullptr) fail(ErrorCode::unsupported, "{} has the unknown type {}", tensor, number);
  if (type->block_elements == 0)
    fail(ErrorCode::unsupported, "{} has the type {}, which Oarlock does not read", tensor, type->name);
  return *type;
}

void convert_rows(const Type& type, Bytes rows, const Panels& panels, Index first, const Context& context) {
  const Index row_bytes = type.row_bytes(panels.layout.inputs), count = std::ssize(rows) / row_bytes;
  std::byte* end = panels.data + panels.bytes();
  if (type.dtype) {
    pack_into(ConstView(rows.data(), *type.dtype, {count, panels.layout.inputs}),
              {panels.line(first, 0), end}, {}, context);
    return;
  }
  // The padding of a last panel, and of its scales.
  if (first == 0 && panels.layout.outputs % width != 0)
    std::fill(panels.line(panels.layout.outputs, 0), end, std::byte{0});
  const int threads = threads_for(state_of(context), static_cast<double>(rows.size()), bytes_per_thread);
  parallel_ranges(state_of(context), threads, count, width, [&](Index begin, Index last) {
    for (Index row = begin; row < last; row += width)
      type.convert_panel(rows.subspan(static_cast<std::size_t>(row * row_bytes)), panels, first + row);
  });
}

Record record_of(const std::string& name, const Type& type, const std::vector<Index>& shape, Extent stored) {
  Record record;
  record.entry = {name, std::string(type.name), {}, shape};
  record.stored = stored;
  if (shape.size() == 2 && type.makes_weights()) {
    const PackedLayout layout = type.layout_for(shape[0], shape[1]);
    record.entry.layout = layout;
    record.size = static_cast<Index>(packed_size(layout));
    record.convert = [&type, stored, layout](const File& file, std::span<std::byte> out,
                                             const Context& context) {
      convert_matrix(file, type, stored, layout, out, context);
    };
    return record;
  }
  record.entry.dtype = type.dtype.value_or(DType::f32);
  record.size = elements_in(shape) * bytes_of(*record.entry.dtype);
  if (!type.dtype) {
    record.convert = [&type, stored](const File& file, std::span<std::byte> out, const Context& context) {
      dequantize(file, type, stored, out, context);
    };
  }
  return record;
}

}  // namespace oarlock::io::gguf
