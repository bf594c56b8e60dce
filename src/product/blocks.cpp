// Sizes one thread's loops for the caches. Each block of b is brought into the L2 cache once, and the rows of
// a stream past it.

#include <algorithm>

#include "product/rows.hpp"

namespace oarlock {
namespace {

using namespace tuning;

class BlockSizes {
 public:
  BlockSizes(const Product& product, const Method& method, const Partition& partition, const Machine& machine)
      : product_(product),
        method_(method),
        partition_(partition),
        scheme_(*method.scheme),
        part_(part_of(product, method, partition, 0)),
        cache_(std::min(machine.l2_cache_bytes, most_cache_bytes) / scheme_.element_bytes),
        depth_(std::min(method.depth_block, product.k)),
        stages_own_a_(method.stages_a && !partition.shares_a) {
    if (partition.is_triangle) part_ = product.whole();
  }

  Blocks chosen() const {
    Blocks blocks{};
    blocks.rows = band();
    blocks.columns = part_.columns;
    // While a fits in the cache, finishing each column block over the whole depth reads b in long runs.
    blocks.span =
        fits(blocks.rows, product_.k, share(a_percent)) && !method_.walks_rows_of_b ? product_.k : depth_;
    blocks.streams_a = !fits(blocks.rows, blocks.span, share(a_percent));
    blocks.column_block = column_block(blocks);
    if (product_.backward) blocks.column_block = round_up(blocks.column_block, product_.column_unit());
    // Sized so that a block which is read more than once stays in the cache.
    if (method_.walks_rows_of_b)
      blocks.columns =
          std::min(blocks.columns, round_up(share(c_percent) / blocks.rows + 1, blocks.column_block));
    // Whatever its size, a quantized weight is one of a model's many.
    const bool is_cold =
        product_.is_listed || (product_.packed != nullptr && product_.packed->format().is_integer());
    blocks.prefetches_b = blocks.rows > (scheme_.is_dots ? few_rows_of_dots : most_rows_without_prefetch) &&
                          blocks.rows < streaming_rows &&
                          (is_cold || !fits(product_.k, product_.n, share(wide_b_percent)));
    if (method_.stages_c) cut_staged_c(blocks);
    if (stages_own_a_) {
      const Index stride = staged_row_bytes(product_, method_, blocks.span);
      if (blocks.rows * stride > most_staged_a_bytes)
        blocks.rows = std::max<Index>(most_staged_a_bytes / stride, 1);
      blocks.a_bytes = blocks.rows * stride;
    }
    blocks.column_block = std::min(blocks.column_block, blocks.columns);
    blocks.room_bytes =
        method_.last_scheme->room_for(depth_, blocks.column_block) + blocks.rows * scheme_.room_for_a_row;
    blocks.output_rows = blocks.rows;
    blocks.output_columns = blocks.columns;
    blocks.streams_a |= product_.is_listed && blocks.column_block > scheme_.tile_columns;
    return blocks;
  }

 private:
  Index share(Index percent) const { return cache_ * percent / 100; }
  static bool fits(Index rows, Index columns, Index room) {
    return rows <= room && columns <= room && rows * columns <= room;
  }

  Index even_band(Index most) const {
    return std::min(part_.rows, round_up(ceil_div(part_.rows, ceil_div(part_.rows, most)), band_multiple));
  }

  Index band() const {
    Index rows = part_.rows;
    if (scheme_.room_for_a_row != 0)
      return even_band(std::clamp(share(strip_a_percent) / depth_, least_strip_band, tallest_strip_band));
    // Where b costs nothing to stage, a few bands that each stay in the cache beat one that streams.
    if (!method_.stages_b() && rows < streaming_rows && !fits(rows, depth_, share(a_percent))) {
      rows = even_band(std::max(share(a_percent) / depth_, least_band));
    }
    // Against a small b, a staged band is used once, and should still be in the cache then.
    const Index small = cache_ / small_operand_fraction;
    if (stages_own_a_ && rows > least_staged_band && fits(product_.k, product_.n, small))
      rows = std::min(rows, std::max(round_up(small / depth_, staged_band_multiple), least_staged_band));
    return rows;
  }

  /// The columns of the tile that most of the part will take.
  Index tile_columns() const {
    const bool is_tall =
        part_.columns > scheme_.tile_columns &&
        kernels::suits_tall_tiles(part_.rows, method_.stages_a ? cache_line : product_.a.row_bytes());
    return is_tall ? scheme_.tall_tile_columns : scheme_.tile_columns;
  }

  Index column_block(const Blocks& blocks) const {
    const Index rows = blocks.rows;
    if (method_.walks_rows_of_b) {
      if (!product_.backward) return page_bytes / bytes_of(product_.sums());
      return !scheme_.is_dots ? backward_staged_columns
             : rows == 1      ? widest_column_block
                              : backward_dots_columns;
    }
    if (scheme_.is_dots) return rows <= few_rows_of_dots ? few_dots_columns : dots_columns;
    if (partition_.is_triangle) return triangle_columns;
    if (scheme_.room_for_a_row != 0)
      return round_up(ceil_div(strip_block_multiplications, rows * depth_), scheme_.tile_columns);
    if (rows == 1) {
      const Index least =
          method_.stages_b() && product_.packed == nullptr ? one_row_staged_columns : one_row_columns;
      return round_up(std::max(least, one_row_elements / depth_), least);
    }
    const Index tile = tile_columns();
    const bool splits_lines_of_c =
        rows >= least_rows_to_split_lines && !method_.stages_c && product_.c.row_bytes() % cache_line != 0;
    if (!blocks.streams_a && !product_.is_listed && !splits_lines_of_c) {
      const Index least = tile == panel_width ? 2 * tile : tile;
      return std::max(least, std::min(shallow_block_elements / depth_, widest_column_block) / least * least);
    }
    // With many rows, a wider block matters more than room to prefetch the next one.
    const Index room = share(rows >= streaming_rows ? wide_b_percent : b_percent);
    return std::clamp(room / depth_ / tile * tile, tile, widest_column_block);
  }

  void cut_staged_c(Blocks& blocks) const {
    const Index room = share(c_percent);
    if (!fits(blocks.rows, blocks.columns, room)) {
      const Index columns = room / blocks.rows / staged_c_multiple * staged_c_multiple;
      blocks.columns = std::min(blocks.columns, std::max(least_staged_c_columns, columns));
    }
    blocks.rows = std::min(blocks.rows, std::max(least_staged_c_rows, room / blocks.columns));
  }

  const Product& product_;
  const Method& method_;
  const Partition& partition_;
  const kernels::Scheme& scheme_;
  Part part_;
  Index cache_;  // In elements.
  Index depth_;
  bool stages_own_a_;
};

}  // namespace

Blocks choose_blocks(const Product& computed, const Method& method, const Partition& partition,
                     const Machine& machine) {
  return BlockSizes(computed, method, partition, machine).chosen();
}

}  // namespace oarlock
