#pragma once

#include "core/arithmetic.hpp"
#include "core/machine.hpp"

// The numbers that a plan is made from, beside those of a format or a kernel. Those under "The method" set
// the order of the sums of `gemm` and `matmul`, so a change to one changes bits. The others change only
// speed.

namespace oarlock::tuning {

inline constexpr Index kilobyte = 1024;
inline constexpr Index megabyte = kilobyte * kilobyte;

// The method: depth blocks.

/// `linear` sums along k in blocks of this size. It decides the bits of every result, and never changes. Six
/// rows of it fill under half of the L1 cache.
inline constexpr Index depth_block = 512;
/// A dot product pays for its sum across lanes once in each block, so its blocks are long.
inline constexpr Index dots_depth_block = 4096;
/// Sums of bytes are exact, so this one changes no bits.
inline constexpr Index byte_depth_block = 2048;
/// Blocks no deeper than this are walked along b's rows, and the depth is the outer loop.
inline constexpr Index shallow_depth_block = 64;
/// A large b that is read in place has a stream for each step of a block. These are the streams that Intel's
/// prefetchers keep up with for few rows and for more, and that AMD's do.
inline constexpr Index few_streams = 8;
inline constexpr Index more_streams = 32;
inline constexpr Index long_stride_streams = 384;
inline constexpr Index most_rows_for_few_streams = 8;
/// `linear_transposed` by dot products reads a stream for each panel of a block.
inline constexpr Index backward_panels_for_one_row = 16;
inline constexpr Index backward_panels = 64;

// The method: costs in cycles for each vector, on a core that starts two FMAs a cycle.

inline constexpr double fma_cycles = 0.5;
inline constexpr double read_cycles = 3;
inline constexpr double copy_cycles = 4;
inline constexpr double transpose_cycles = 7;
inline constexpr double store_cycles = 2;
inline constexpr double sum_across_lanes_cycles = 3;
/// For each element that is copied alone.
inline constexpr double gather_cycles = 2;
/// For each operand that is staged.
inline constexpr double staging_cycles = 150;
/// A step of a tile with few sums waits this long for the last one.
inline constexpr double fma_latency = 4;
/// A tile one vector wide, and a tile of dot products, load more for each FMA.
inline constexpr double thin_tile_slowdown = 1.4;
inline constexpr double dots_slowdown = 1.25;
/// How much sooner than f32 these finish.
inline constexpr double byte_speedup = 3;
inline constexpr double quantized_speedup = 2;

// The method: limits.

/// With no side longer, and this many elements of b, weighing the ways would take longer than any of them.
inline constexpr Index small_side = 128;
inline constexpr Index small_b_elements = 2048;
/// Fewer strips than these do not repay transposing each in registers.
inline constexpr Index least_strips = 2;
/// A small a is read in place while its steps lie no further apart than this.
inline constexpr Index small_a_step = 64;
/// Up to this many FMAs on operands as they lie take less time than setting up to stage them.
inline constexpr Index most_fmas_without_staging = 1500;
/// Registers hold b only if that costs no more than this many times the best other way.
inline constexpr double tiny_advantage = 3;
/// From this many rows and columns, transposing a small b beats dot products.
inline constexpr Index least_side_to_transpose = 12;
/// More rows than these repay a copy of b into panels.
inline constexpr Index most_rows_for_dots = 32;
inline constexpr Index most_rows_for_dots_on_halves = 2;
inline constexpr Index most_rows_for_backward_dots = 12;
inline constexpr Index most_rows_on_b_in_place = 24;
inline constexpr Index most_rows_on_long_strides = 64;
/// Where long strides are followed, up to this many rows read a b of half the L2 cache in place.
inline constexpr Index most_rows_on_cached_strides = 256;
/// A b this small stays in the L2 cache whatever its stride. One whose rows split lines must fit the L1
/// cache, once it meets enough rows for the split loads to count.
inline constexpr Index b_bytes_in_place = 128 * kilobyte;
inline constexpr Index split_b_bytes_in_place = 16 * kilobyte;
inline constexpr Index least_rows_to_align_b = 48;
/// Up to this many rows of `linear_transposed` keep a shallow transposed block in the L1 cache.
inline constexpr Index most_rows_for_shallow_backward = 32;
/// One row reads a b larger than this row by row.
inline constexpr Index one_row_b_bytes = 64 * kilobyte;
/// The part of the L1 cache that a strided a may take.
inline constexpr Index a_bytes_in_l1 = 16 * kilobyte;
/// Rows of a that fall in one set of the cache are copied if there are this many, used this often.
inline constexpr Index least_colliding_rows = 16;
inline constexpr Index least_columns_for_collisions = 256;
/// From this many rows, a streams from beyond the L2 cache whatever is done, and b's blocks should be wide.
inline constexpr Index streaming_rows = 512;
/// Operands within this share of the L2 cache need no blocks.
inline constexpr double one_block_share = 0.25;
/// A b beyond this share of the L2 cache comes from further away.
inline constexpr double cached_b_share = 0.5;
/// A weight that fills at most a quarter of a vector wastes the rest, so this many rows take the lanes
/// instead.
inline constexpr Index thin_weight_fraction = 4;
inline constexpr Index least_rows_for_thin_weight = 64;
/// Complex products of up to this many multiplications cost less than a call to a vendor.
inline constexpr Index most_complex_multiplications = 64;
inline constexpr double complex_multiplication_cycles = 4;
/// Members of a batch that share a are joined side by side if each fills at most half a line of columns. The
/// copies in and out pay if a has this many rows and steps, and stay in the cache if they have this many
/// elements.
inline constexpr Index most_bytes_to_join = 32;
inline constexpr Index least_side_to_join = 32;
inline constexpr Index joined_elements = 32768;
inline constexpr Index least_joined_columns = 192;

// Blocks.

/// A larger L2 cache is shared among cores.
inline constexpr Index most_cache_bytes = 2 * megabyte;
/// Shares of the L2 cache, in percent: for a; for a block of b beside the next one, and alone; for staged c;
/// and for a small b, or a band of staged a that is used once against it.
inline constexpr Index a_percent = 40;
inline constexpr Index b_percent = 25;
inline constexpr Index wide_b_percent = 50;
inline constexpr Index c_percent = 25;
inline constexpr Index small_operand_fraction = 16;
/// Each band of rows reads all of b, so it should not be low. Its height is whole tiles of 8 rows, or of 6
/// and 8.
inline constexpr Index least_band = 64;
inline constexpr Index least_staged_band = 144;
inline constexpr Index band_multiple = 8;
inline constexpr Index staged_band_multiple = 24;
/// A scheme that walks strips unpacks b again for each band, which is therefore taller, and prefetches for
/// itself. Its blocks are cut only so that a call can be interrupted.
inline constexpr Index strip_a_percent = 90;
inline constexpr Index least_strip_band = 128;
inline constexpr Index tallest_strip_band = 512;
inline constexpr Index strip_block_multiplications = Index{1} << 30;
/// Staged c is cut no smaller than this, as each piece stages a or b again.
inline constexpr Index least_staged_c_rows = 384;
inline constexpr Index least_staged_c_columns = 1024;
inline constexpr Index staged_c_multiple = 256;
/// What one thread stages of a at once, and what all may share. Larger scratch would not be kept between
/// calls.
inline constexpr Index most_staged_a_bytes = 4 * megabyte;
inline constexpr Index most_shared_a_bytes = 7 * megabyte;
/// From this many rows it shows that two column blocks both fetch the line of c between them.
inline constexpr Index least_rows_to_split_lines = 32;
inline constexpr Index widest_column_block = 1024;
/// One row does so little with a column that a block needs this many columns, and this many elements of b, to
/// outweigh its setup.
inline constexpr Index one_row_columns = 64;
inline constexpr Index one_row_elements = 4096;
/// A shallow block takes more tiles of columns, up to this many elements of b, to outweigh its setup.
inline constexpr Index shallow_block_elements = 2048;
/// Transposing b for one row reads a stream for each column, and should leave the block in the L1 cache.
inline constexpr Index one_row_staged_columns = 32;
/// A batch of more than this many L2 caches is worth prefetching, a member ahead.
inline constexpr double cached_batch_share = 4;
/// A prefetcher stops at the end of a page.
inline constexpr Index page_bytes = 4096;
/// The columns of a backward block that keep it in the L1 cache: transposed, and by dot products.
inline constexpr Index backward_staged_columns = 96;
inline constexpr Index backward_dots_columns = 32;
/// Dot products with few rows read b once, and more read each thin block again from the L1 cache.
inline constexpr Index few_rows_of_dots = 2;
inline constexpr Index few_dots_columns = 256;
inline constexpr Index dots_columns = 16;
/// Rows that make one tile have no time in which to prefetch the next block.
inline constexpr Index most_rows_without_prefetch = 6;
/// Thin blocks follow the diagonal of a triangle closely.
inline constexpr Index triangle_columns = 96;
/// The piece of a gated layer whose two factors stay in the L2 cache until they are multiplied.
inline constexpr Index gated_piece_rows = 256;
inline constexpr Index gated_piece_elements = 32768;

// The partition.

/// The work that pays for each thread, and the least that pays for waking any.
inline constexpr double cycles_per_thread = 4000;
constexpr double least_shared_cycles(const Machine& machine) {
  return (machine.has_distant_cores ? 4 : 2) * cycles_per_thread;
}
/// Cutting a thread's work into parts of this size lets a fast core take some over from a slow one.
inline constexpr double cycles_per_part = 40000;
/// Parts of a thread. Each copies a plain operand again, and a streamed one wants long runs.
inline constexpr Index most_parts_each = 8;
inline constexpr Index most_plain_parts_each = 2;
/// What finer parts may add to the cost.
inline constexpr double finer_parts_slowdown = 1.08;
/// A partition whose busiest thread is within this of the mean is not searched further.
inline constexpr double good_balance = 1.08;
/// What counts against parts that end inside a tile, and a fold of partial sums.
inline constexpr double partial_tile_slowdown = 1.03;
inline constexpr double depth_split_slowdown = 1.03;
/// A partition that leaves a thread idle, or is worse than this, is a last resort.
inline constexpr double worst_balance = 1.15;
inline constexpr double imbalance_slowdown = 2;
/// A part reads its rows of a and its columns of b. That costs as much as if each met this many more.
inline constexpr double reading_a = 8;
inline constexpr double staging_a = 32;
inline constexpr double reading_b = 12;
inline constexpr double staging_b = 24;
/// One thread folds the partial sums, so there must be few.
inline constexpr Index most_partial_sums = 65536;
/// With this many members for each thread, an uneven deal costs little.
inline constexpr Index members_for_each_thread = 8;
/// The elements of a that a thread stages at a time for all. Fewer are staged before any thread is woken.
inline constexpr Index elements_per_staging = 8192;
/// Transposing a takes whole vectors of rows.
inline constexpr Index transposed_staging_rows = 16;
/// A triangle is cut into strips of equal area, which takes this many tiles of columns for each thread.
inline constexpr Index triangle_tiles_for_each_thread = 3;

// Lists of products.

/// The checks and the plan of one product of a list, and the rows that reading b is worth.
inline constexpr double list_entry_cycles = 300;
inline constexpr Index list_extra_rows = 4;
/// The jobs that are cut into parts within one waking.
inline constexpr Index most_cut_jobs = 32;
/// A larger b is worth prefetching while the product before it runs.
inline constexpr Index listed_b_elements = 8192;
/// A product runs on all threads if it is this fraction of one thread's share, and this many wakings.
inline constexpr double large_entry_fraction = 4;
inline constexpr double large_entry_wakings = 20;

}  // namespace oarlock::tuning
