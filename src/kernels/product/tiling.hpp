#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/product/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Covers a block with tiles.
template <class Format>
class Tiling {
  using Sum = typename Format::Sum;
  using Output = typename Format::Output;
  using Tile = void (*)(const Block&, Index, Index, Lookahead&);
  static constexpr int width = lanes<Sum>;
  static constexpr int max_vectors = Format::vectors_for(1);
  static constexpr int layouts = 3;

 public:
  /// The scheme of these tiles, given the kernel that calls `multiply`.
  static constexpr Scheme scheme(const char* name, BlockKernel kernel, Stager stager = {}) {
    const auto columns = [](int rows) {
      return std::max<int>(Format::vectors_for(rows) * width, panel_width);
    };
    return {.name = name,
            .stager = stager,
            .multiply = kernel,
            .steps_per_line = Format::steps_per_line * Format::inputs_per_step,
            .tile_columns = columns(4),
            .tall_tile_columns = columns(Format::has_every_width ? Format::max_rows : 4),
            .element_bytes = sizeof(Sum)};
  }

  static HWY_INLINE void multiply(const Block& block) {
    const Index tall = takes_tall_tiles(block) ? Format::max_rows : Format::usual_rows;
    const Index wide = Format::vectors_for(static_cast<int>(std::min(block.rows, tall))) * width;
    const Index lines = lines_in<Format>(block) * (Format::line_bytes / cache_line);
    const Index row_bytes = lines_in<Format>(block) * Format::steps_per_line * sizeof(Sum);
    const TileLayout layout = layout_of(block);
    const bool streams_a =
        block.streams_a && (!Format::has_every_width || block.a_step_stride == sizeof(Sum));
    const bool walks_backwards = block.reversed && ((block.columns | wide) & (wide - 1)) == 0;

    // The first tile of each row prefetches the next rows of a, and the others share the next block.
    Lookahead next_block;
    if (block.ahead.runs != 0) {
      const Index column_tiles = ceil_div(block.columns, wide) - (streams_a ? 1 : 0);
      next_block = Lookahead(block.ahead, ceil_div(block.rows, tall) * column_tiles * lines);
    }
    for (Index row = 0; row < block.rows;) {
      const Index rows_left = block.rows - row;
      // The last two tiles are split evenly: a tile of one or two rows would wait on its loads.
      const Index rows = rows_left >= 2 * tall ? tall : rows_left > tall ? (rows_left + 1) / 2 : rows_left;
      Lookahead next_rows;
      if (streams_a) {
        next_rows = Lookahead({.start = advance(block.a, (row + rows) * block.a_row_stride),
                               .run_bytes = row_bytes,
                               .run_stride = block.a_row_stride,
                               .runs = std::min(rows_left - rows, tall)},
                              lines);
      }
      for (Index done = 0; done < block.columns;) {
        const Index columns = columns_of_next_tile(block.columns - done, wide);
        const Index column = walks_backwards ? block.columns - done - columns : done;
        tile_for(rows, columns, layout)(block, row, column, streams_a && done == 0 ? next_rows : next_block);
        done += columns;
      }
      if constexpr (std::floating_point<Output>) {
        if (block.epilogue.activation != Activation::none) {
          activate_rows(block.epilogue.activation,
                        static_cast<Output*>(advance(block.c, row * block.c_row_stride)), block.c_row_stride,
                        rows, block.columns);
        }
      }
      row += rows;
    }
  }

 private:
  static HWY_INLINE bool takes_tall_tiles(const Block& block) {
    constexpr int vectors = Format::vectors_for(Format::max_rows);
    if (block.columns <= vectors * width) return true;  // Few columns leave registers for more rows.
    return vectors == 3 && block.columns > 4 * width && suits_tall_tiles(block.rows, block.a_row_stride);
  }

  static HWY_INLINE Index columns_of_next_tile(Index left, Index wide) {
    if (left < wide) return Format::has_every_width ? left : std::min<Index>(left, width);
    // Two and two vectors, rather than three and one.
    return Format::has_every_width && wide == 3 * width && left > wide && left <= wide + width ? 2 * width
                                                                                               : wide;
  }

  static HWY_INLINE TileLayout layout_of(const Block& block) {
    if (!Format::has_every_width) return TileLayout::streaming;
    if (block.a_step_stride != sizeof(typename Format::Word)) return TileLayout::strided;
    if (block.b_line_stride == cache_line) return TileLayout::streaming;
    return block.b_panel_stride == cache_line ? TileLayout::row_major : TileLayout::strided;
  }

  static HWY_INLINE Tile tile_for(Index rows, Index columns, TileLayout layout) {
    static constexpr auto tiles =
        all_tiles(std::make_integer_sequence<int, Format::max_rows * max_vectors * layouts * 2>());
    const auto last_column = static_cast<std::size_t>(columns - 1);
    const std::size_t size = static_cast<std::size_t>(rows - 1) * max_vectors + last_column / width;
    const bool is_ragged = last_column % width != width - 1;
    return tiles[(size * layouts + static_cast<std::size_t>(layout)) * 2 + is_ragged];
  }

  /// Only some tiles pay for the size of an unrolled loop.
  static constexpr bool is_worth_building(int rows, int vectors, TileLayout layout, bool is_ragged) {
    const bool is_usual_width = vectors == Format::vectors_for(Format::usual_rows) &&
                                (Format::has_every_width || 2 * rows >= Format::usual_rows);
    const bool is_widest = vectors == Format::vectors_for(rows);
    const bool is_tall = rows > Format::usual_rows && width == panel_columns<Sum>;
    if (layout == TileLayout::row_major)
      return Format::has_every_width && (is_tall || (rows >= 4 && is_usual_width && !is_ragged));
    const bool ends_tall_tiles = rows >= 4 && vectors == 3 && Format::vectors_for(Format::max_rows) == 3;
    return layout == TileLayout::streaming && !is_ragged &&
           (is_widest || is_usual_width || is_tall || ends_tall_tiles);
  }

  /// A strided tile stands in for each one that is not built.
  template <int Rows, int Vectors, TileLayout Layout, bool Ragged>
  static constexpr Tile tile() {
    if constexpr (Vectors > Format::vectors_for(Rows)) {
      return nullptr;
    } else if constexpr (is_worth_building(Rows, Vectors, Layout, Ragged)) {
      return multiply_tile<Format, Rows, Vectors, Layout, Ragged>;
    } else if constexpr (Format::has_every_width || Vectors == 1) {
      constexpr bool masks = width > 1 && (Ragged || !Format::has_every_width);
      return multiply_tile<Format, Rows, Vectors, TileLayout::strided, masks>;
    } else {
      return nullptr;
    }
  }

  template <int... Ids>
  static constexpr std::array<Tile, sizeof...(Ids)> all_tiles(std::integer_sequence<int, Ids...>) {
    return {tile<Ids / 2 / layouts / max_vectors + 1, Ids / 2 / layouts % max_vectors + 1,
                 static_cast<TileLayout>(Ids / 2 % layouts), Ids % 2 == 1>()...};
  }
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
