// Sizes one thread's loops for the caches. Each block of b is brought into the L2 cache once, and the rows of
// a stream past it.

#include <algorithm>

#include "product/integer.hpp"
#include "product/left_operand.hpp"
#include "product/plan.hpp"
#include "product/right_operand.hpp"

namespace oarlock {
namespace {

using namespace tuning;

class BlockSizes {
 public:
  BlockSizes(const Product& product, const Method& method, const Partition& partition, const Machine& machine)
      : product_(product),
        method_(method),
        partition_(partition),
        geometry_(machine.isa, product.sums()),
        part_(part_of(product, method, partition, 0)),
        // A quantized value takes about two bytes, with its share of what surrounds it.
        cache_(std::min(machine.l2_cache_bytes, most_cache_bytes) / (method.path == Path::quantized ? 2
                                                                     : product.sums() == DType::f64 ? 8
                                                                                                    : 4)),
        depth_(std::min(method.depth_block, product.k)),
        stages_own_a_(method.stages_a && !partition.shares_a),
        streams_along_rows_(method.path == Path::dots ? product.backward
                                                      : method.path != Path::quantized &&
                                                            method.depth_block <= shallow_depth_block) {
    if (partition.is_triangle) part_ = product.whole();
  }

  Blocks chosen() const {
    Blocks blocks{};
    blocks.rows = band();
    blocks.columns = part_.columns;
    // While a fits in the cache, finishing each column block over the whole depth reads b in long runs.
    blocks.span =
        fits(blocks.rows, product_.k, share(a_percent)) && !streams_along_rows_ ? product_.k : depth_;
    blocks.streams_a = !fits(blocks.rows, blocks.span, share(a_percent));
    blocks.column_block = column_block(blocks);
    // Sized so that a block which is read more than once stays in the cache.
    if (streams_along_rows_)
      blocks.columns =
          std::min(blocks.columns, round_up(share(c_percent) / blocks.rows + 1, blocks.column_block));
    blocks.prefetches_b =
        blocks.rows > (method_.path == Path::dots ? few_rows_of_dots : most_rows_without_prefetch) &&
        blocks.rows < streaming_rows && !fits(product_.k, product_.n, share(wide_b_percent));
    if (method_.stages_c) cut_staged_c(blocks);
    if (stages_own_a_) {
      const Index stride = staged_row_stride(product_, method_, blocks.span);
      if (blocks.rows * stride > most_staged_a_bytes)
        blocks.rows = std::max<Index>(most_staged_a_bytes / stride, 1);
      blocks.a_bytes = blocks.rows * stride;
    }
    blocks.column_block = std::min(blocks.column_block, blocks.columns);
    blocks.b_bytes = RightOperand::scratch_bytes(product_, method_, depth_, blocks.column_block);
    if (method_.stages_c)
      blocks.c_bytes = blocks.rows * padded_bytes(blocks.columns * bytes_of(product_.sums()));
    return blocks;
  }

 private:
  Index share(Index percent) const { return cache_ * percent / 100; }
  static bool fits(Index rows, Index columns, Index room) {
    return rows <= room && columns <= room && rows * columns <= room;
  }

  Index band() const {
    Index rows = part_.rows;
    // Where b costs nothing to stage, a few bands that each stay in the cache beat one that streams.
    if (!method_.stages_b && rows < streaming_rows && !fits(rows, depth_, share(a_percent))) {
      const Index most = std::max(share(a_percent) / depth_, least_band);
      rows = std::min(rows, round_up(ceil_div(rows, ceil_div(rows, most)), band_multiple));
    }
    // Against a small b, a staged band is used once, and should still be in the cache then.
    const Index small = cache_ / small_operand_fraction;
    if (stages_own_a_ && rows > least_staged_band && fits(product_.k, product_.n, small))
      rows = std::min(rows, std::max(round_up(small / depth_, staged_band_multiple), least_staged_band));
    return rows;
  }

  /// The columns of the tile that most of the part will take.
  Index tile_columns() const {
    const bool has_plain_panels =
        product_.packed == nullptr || !is_narrow(product_.packed->layout.storage) || method_.stages_b;
    const bool is_tall =
        has_plain_panels && part_.columns > geometry_.tile_columns &&
        kernels::suits_tall_tiles(part_.rows, method_.stages_a ? cache_line : product_.a.row_bytes());
    return std::max<Index>(is_tall ? geometry_.tall_tile_columns : geometry_.tile_columns,
                           kernels::narrow_panel_columns);
  }

  Index column_block(const Blocks& blocks) const {
    const Index rows = blocks.rows;
    if (streams_along_rows_) {
      if (!product_.backward) return page_bytes / bytes_of(product_.sums());
      return method_.stages_b ? backward_staged_columns
             : rows == 1      ? widest_column_block
                              : backward_dots_columns;
    }
    if (method_.path == Path::dots) return rows <= few_rows_of_dots ? few_dots_columns : dots_columns;
    if (partition_.is_triangle) return triangle_columns;
    const bool reads_b_once =
        method_.path == Path::quantized && depth_ == product_.k && rows <= most_rows_without_prefetch;
    if (reads_b_once) return part_.columns;
    if (rows == 1) {
      const Index least =
          method_.stages_b && product_.packed == nullptr ? one_row_staged_columns : one_row_columns;
      return round_up(std::max(least, one_row_elements / depth_), least);
    }
    const Index tile = tile_columns();
    const bool splits_lines_of_c =
        rows >= least_rows_to_split_lines && !method_.stages_c && product_.c.row_bytes() % cache_line != 0;
    if (!blocks.streams_a && !splits_lines_of_c) {
      const Index least = tile == kernels::narrow_panel_columns ? 2 * tile : tile;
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
  kernels::Geometry geometry_;
  Part part_;
  Index cache_;  // In elements.
  Index depth_;
  bool stages_own_a_;
  bool streams_along_rows_;
};

/// A band of a is staged over the whole depth, and each block of columns is finished before the next.
Blocks integer_blocks(const Product& product, const Method& method, const Part& part,
                      const Machine& machine) {
  const Index stride = integer_row_stride(product, method);
  const Index band = std::clamp(machine.l2_cache_bytes / 2 / stride, least_integer_band, most_integer_band);
  Blocks blocks{};
  blocks.rows = ceil_div(part.rows, ceil_div(part.rows, band));
  blocks.span = std::min(product.k, most_quantized_inputs);
  blocks.columns = blocks.column_block =
      std::min(product.k <= depth_block ? integer_columns : deep_integer_columns,
               round_up(part.columns, kernels::narrow_panel_columns));
  blocks.prefetches_b = product.packed != nullptr && blocks.rows > most_rows_without_prefetch;
  blocks.a_bytes = (blocks.rows + 1) * stride;
  if (product.packed == nullptr)
    blocks.b_bytes = round_up(std::min(product.k, method.depth_block), 4) * blocks.columns;
  if (method.stages_c) blocks.c_bytes = blocks.rows * blocks.columns * 4;
  return blocks;
}

}  // namespace

Blocks choose_blocks(const Product& computed, const Method& method, const Partition& partition,
                     const Machine& machine) {
  if (method.path == Path::integers)
    return integer_blocks(computed, method, part_of(computed, method, partition, 0), machine);
  return BlockSizes(computed, method, partition, machine).chosen();
}

}  // namespace oarlock
