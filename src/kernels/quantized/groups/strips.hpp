#pragma once

#include "kernels/product/tile.hpp"
#include "kernels/quantized/groups/staging.hpp"
#include "kernels/quantized/groups/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Writes rows of a strip's totals to c, times their units and through the epilogue.
template <int Vectors>
HWY_NOINLINE void store_totals(const Block& block, Index first, Index rows, Index column,
                               const Floats* totals, const float* units) {
  constexpr int width = lanes<float>;
  const Index columns = std::min<Index>(block.columns - column, Vectors * width);
  auto* const corner = static_cast<float*>(advance(block.c, first * block.c_row_stride)) + column;
  for (Index r = 0; r < rows; ++r) {
    const Floats unit = splat(*static_cast<const float*>(advance(units, r * block.a_row_stride)));
    auto* c = static_cast<float*>(advance(corner, r * block.c_row_stride));
    if (columns == Vectors * width) {
      Floats row[1][Vectors];
      for_each_constant<Vectors>([&](auto v)
                                     OARLOCK_INLINE_LAMBDA { row[0][v] = totals[r * Vectors + v] * unit; });
      store_tile(row, block, c, column, AllLanes<float>());
      continue;
    }
    for (Index at = 0; at < columns; at += width) {
      Floats one[1][1] = {{totals[r * Vectors + at / width] * unit}};
      store_tile(one, block, c + at, column + at,
                 FirstLanes<Tag<float>>(std::min<Index>(columns - at, width)));
    }
  }
  if (block.epilogue.activation != Activation::none)
    activate_rows(block.epilogue.activation, corner, block.c_row_stride, rows, columns);
}

HWY_INLINE StripLines lines_at(const Block& block, Index column, Index input, int bits) {
  const auto place = static_cast<std::size_t>(column);
  const void* panel = advance(block.b, static_cast<Index>(place / panel_width) * block.b_panel_stride +
                                           input * bits * panel_width / 8);
  return {.first = static_cast<const std::int32_t*>(panel) + place % panel_width,
          .panel_stride = block.b_panel_stride};
}

/// Walks a strip of columns down the depth. A chunk of it stays in the L1 cache while all the rows pass, in
/// tiles of `Lowest` to `Tallest`. `prepare(input, stored scales, runs)` gives a chunk's lines and scales.
template <class Way, class Lines, int Lowest, int Tallest, int Vectors, class Prepare>
HWY_INLINE void multiply_strip(const Block& block, Index column, const Prepare& prepare) {
  StoredScales<Way, Vectors> stored(*block.groups, column);
  using Scales = decltype(prepare(0, stored, 0).second);
  static constexpr auto tiles = []<int... More>(std::integer_sequence<int, More...>) {
    return std::array{&ChunkTile<Way, Lines, Scales, Lowest + More, Vectors>::add...};
  }
  (std::make_integer_sequence<int, Tallest - Lowest + 1>());
  auto* totals = reinterpret_cast<Floats*>(block.room);
  for (Index i = 0; i < block.rows * Vectors; ++i) totals[i] = splat(0.0F);
  const auto* chunks = static_cast<const StagedChunk<Way>*>(block.a);
  for (Index input = 0; input < block.depth; input += chunk_inputs) {
    const bool is_last = input + chunk_inputs >= block.depth;
    const Index runs = is_last ? ceil_div(block.depth - input, Way::run) : Way::runs;
    auto [lines, scales] = prepare(input, stored, runs);
    for (Index row = 0, rows = 0; row < block.rows; row += rows) {
      const Index left = block.rows - row;
      rows = left >= 2 * Tallest ? Tallest : left > Tallest ? (left + 1) / 2 : left;
      for (Index r = 0; is_last && r < rows; ++r) {
        const auto* c = static_cast<const float*>(advance(block.c, (row + r) * block.c_row_stride)) + column;
        for (int at = 0; at < Vectors * lanes<float>; at += panel_width) prefetch_to_l1(c + at);
      }
      tiles[rows - Lowest](chunks + row, lines, scales, runs, totals + row * Vectors);
      lines.ahead = advance(lines.ahead, Way::runs * lines.pace);
      if (is_last) store_totals<Vectors>(block, row, rows, column, totals + row * Vectors, &chunks[row].unit);
    }
    for (int run = 0; run < Way::runs; ++run) stored.move();
    chunks = static_cast<const StagedChunk<Way>*>(advance(chunks, block.a_step_stride));
  }
}

/// Few rows wait for memory. Each of a strip's panels is a stream, which goes on in the next strip. Returns
/// the column at which a narrower strip must take over.
template <Storage Kind, class Way, int Lowest, int Tallest, int Vectors>
HWY_NOINLINE Index multiply_packed_strips(const Block& block, Index column) {
  constexpr int columns = Vectors * lanes<float>, bits = format_of(Kind).bits;
  // In inputs. The streams together need some 6 KB on the way.
  constexpr Index far = round_up(6144 * 8 / (bits * columns), chunk_inputs);
  const Index distance = std::min<Index>(block.depth, block.prefetches_near ? activation_group : far);
  for (; block.columns - column > columns - panel_width; column += columns) {
    multiply_strip<Way, PackedLines<Kind, typename Way::Multiplier>, Lowest, Tallest, Vectors>(
        block, column, [&](Index input, const auto& stored, Index /*runs*/) OARLOCK_INLINE_LAMBDA {
          StripLines lines = lines_at(block, column, input, bits);
          const bool wraps = input + distance >= block.depth;
          lines.ahead = lines_at(block, column + (wraps ? columns : 0),
                                 input + distance - (wraps ? block.depth : 0), bits)
                            .first;
          return std::pair(lines, stored);
        });
  }
  return column;
}

/// That of one row, which is the widest.
inline constexpr int most_packed_vectors = this_isa == Isa::avx512 ? 8 : 4;

/// As many panels at a time as the registers allow, and then single ones.
template <Storage Kind, class Way>
void multiply_packed(const Block& block) {
  Index done = 0;
  if constexpr (this_isa == Isa::avx512) {
    if (block.rows > 4) {
      done = multiply_packed_strips<Kind, Way, 5, most_rows_on_packed_groups, 2>(block, 0);
    } else if (!block.reads_one_stream) {
      if (block.rows == 1) done = multiply_packed_strips<Kind, Way, 1, 1, most_packed_vectors>(block, 0);
      done = multiply_packed_strips<Kind, Way, 1, 4, 4>(block, done);
    }
  } else if constexpr (this_isa == Isa::avx2) {
    if (block.rows == 1) done = multiply_packed_strips<Kind, Way, 1, 1, most_packed_vectors>(block, 0);
  }
  multiply_packed_strips<Kind, Way, 1, 4, panel_vectors>(block, done);
}

/// On AVX-512, 5 × 3 sums and a step of each operand take 19 registers, and the rest hold most of what is
/// carried. Larger tiles load less for each product, but lose more by spilling.
inline constexpr int unpacked_rows = this_isa == Isa::portable ? 2 : this_isa == Isa::avx512 ? 5 : 4;
inline constexpr int unpacked_vectors = this_isa == Isa::portable ? 1
                                        : this_isa == Isa::avx512 ? 3
                                                                  : panel_vectors;

using Unpacker = void (*)(StripLines, Index, std::int32_t*);

/// By `Storage`.
template <class Multiplier, int Vectors>
constexpr auto unpackers = for_narrow_storages<Unpacker>([](auto storage) -> Unpacker {
  if constexpr (format_of(storage).has_groups()) return unpack_chunk<storage, Multiplier, Vectors>;
  return nullptr;
});

template <class Way, int Vectors>
void multiply_unpacked_strip(const Block& block, Index column) {
  constexpr int columns = Vectors * lanes<float>;
  const Format& format = format_of(block.groups->storage);
  const Index pace = ceil_div(Way::run * format.bits * 2, ceil_div(block.rows, unpacked_rows));
  DecodedChunk<Way, Vectors> decoded;
  alignas(cache_line) std::int32_t unpacked[chunk_steps * columns];
  multiply_strip<Way, UnpackedLines<Way::run, Vectors>, 1, unpacked_rows, Vectors>(
      block, column, [&](Index input, const auto& stored, Index runs) OARLOCK_INLINE_LAMBDA {
        decoded.read(stored, runs);
        const Index inputs = std::min<Index>(block.depth - input, chunk_inputs);
        unpackers<typename Way::Multiplier, Vectors>[static_cast<std::size_t>(format.storage)](
            lines_at(block, column, input, format.bits), inputs, unpacked);
        const bool is_last = input + inputs == block.depth;
        const StripLines next =
            lines_at(block, column + (is_last ? columns : 0), is_last ? 0 : input + inputs, format.bits);
        return std::pair(
            StripLines{
                .first = unpacked, .panel_stride = next.panel_stride, .ahead = next.first, .pace = pace},
            DecodedScales<Way, Vectors>{&decoded});
      });
}

/// More rows repay unpacking each chunk once.
template <class Way, int Vectors = unpacked_vectors>
HWY_INLINE void multiply_unpacked_from(const Block& block, Index column) {
  constexpr int columns = Vectors * lanes<float>;
  constexpr bool is_narrowest = columns <= panel_width;
  for (; block.columns - column > (is_narrowest ? 0 : columns - panel_width); column += columns)
    multiply_unpacked_strip<Way, Vectors>(block, column);
  if constexpr (!is_narrowest) multiply_unpacked_from<Way, Vectors - 1>(block, column);
}

template <class Way>
void multiply_unpacked(const Block& block) {
  multiply_unpacked_from<Way>(block, 0);
}

template <class Way>
constexpr Scheme strip_scheme(const char* name, BlockKernel kernel, int vectors, int most_vectors) {
  const int columns = std::max<int>(vectors * lanes<float>, panel_width);
  return {.name = name,
          .stager = {.stage = ChunkStager<Way>::stage,
                     .bytes = [](Index) -> Index { return sizeof(StagedChunk<Way>); },
                     .chunk = chunk_inputs},
          .room_for_a_row = most_vectors * static_cast<int>(sizeof(Floats)),
          .multiply = kernel,
          .tile_columns = columns,
          .tall_tile_columns = columns,
          .element_bytes = Way::Multiplier::parts + 1};
}

template <Storage Kind, class Multiplier, bool HasFactors>
constexpr GroupSchemes group_schemes() {
  constexpr Format format = format_of(Kind);
  constexpr Scaling scaling = !HasFactors                                  ? Scaling::at_once
                              : format.sums_in_16_bits(format.longest_run) ? Scaling::in_integers
                                                                           : Scaling::in_floats;
  // Tiles for packed lines are large, and are built only for the pairs that files have.
  constexpr bool is_usual = HasFactors ? format.bits < 8 && Kind != Storage::fp4 : format.bits > 3;
  GroupSchemes schemes{};
  for_each_constant<3>([&](auto number) {
    using Runs = Way<Multiplier, scaling, 8 << number>;
    if constexpr (Runs::run <= format.longest_run && Runs::run >= format.group_multiple())
      schemes.on_unpacked[number] =
          strip_scheme<Runs>("unpacked groups", multiply_unpacked<Runs>, unpacked_vectors, unpacked_vectors);
    if constexpr (Runs::run == format.longest_run && is_usual && this_isa != Isa::portable)
      schemes.on_packed =
          strip_scheme<Runs>("packed groups", multiply_packed<Kind, Runs>, 4, most_packed_vectors);
  });
  return schemes;
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
