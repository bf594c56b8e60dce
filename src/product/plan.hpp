#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "kernels/quantized/quantized.hpp"
#include "product/product.hpp"
#include "product/tuning.hpp"

// A plan decides everything about how a product runs, and holds no pointer to data. It is a pure function of
// shapes, strides, types, the machine and the threads, so it can be printed, kept, and made for any machine.

namespace oarlock {

enum class Path : std::uint8_t {
  tiles,           // Elements of a broadcast against lines of b.
  tiny,            // The same, with all of b in registers.
  one_row,         // One row of a, against the rows of a wide b in turn.
  thin_row,        // One row of a, against several depth blocks of a narrow b at once.
  transposed_row,  // A weight with one output, against the rows of x, in the order of `linear`.
  dots,            // Few rows, against a b that is contiguous along k.
  bf16_dots,       // Tiles of the CPU's bf16 dot product.
  integers,        // Exact sums of bytes over the whole depth.
  by_column,       // The same, for rows of a against one column.
  quantized,       // Exact sums of integers for each group, scaled and added in f32.
  complex,         // Plain loops, for products too small to hand to a vendor.
};

/// The kernel, and what it needs staged. Threads never affect it, as it sets the order of the sums.
struct Method {
  Path path = Path::tiles;
  /// Whether the kernel takes all of a part at once, with a and c where they lie.
  bool in_place = false;
  /// Whether a packed weight is first copied out as a plain matrix.
  bool unpacks_weight = false;
  /// Whether to compute the transposed product instead. The rest describes the product that is computed.
  bool transposes = false;
  /// Whether a and c go through contiguous scratch, and b through panels.
  bool stages_a = false;
  bool stages_b = false;
  bool stages_c = false;
  /// For integers: whether to use the CPU's dot products.
  bool uses_dot_products = false;
  /// See `Machine::prefers_near_prefetch`.
  bool prefetches_near = false;
  /// For `Path::quantized`.
  kernels::StagedForm form = {};
  Index depth_block = tuning::depth_block;
  /// A rough cost, to choose among methods and to share work.
  double cycles = 0;
};

/// How the work is cut into parts. Each thread begins on a run of neighbouring ones.
struct Partition {
  int threads = 1;
  /// Whether a is staged once for all parts.
  bool shares_a = false;
  /// Whether the parts are strips of the upper triangle, each mirrored once it is done.
  bool is_triangle = false;
  Index member_parts = 1;
  Index row_parts = 1;
  Index column_parts = 1;
  /// Above 1, each depth block is a part of its own, and their sums are folded in order afterwards.
  Index depth_parts = 1;
  Index column_unit = 1;

  Index parts_of_member() const { return row_parts * column_parts * depth_parts; }
  Index parts() const { return member_parts * parts_of_member(); }
};

/// The sizes of one thread's loops, from the outside in, and of its scratch. They change no bits.
struct Blocks {
  Index rows;          // Of staged a and c.
  Index columns;       // Of staged c.
  Index span;          // The depth of staged a: whole depth blocks.
  Index column_block;  // Of a block of b.
  bool streams_a;
  bool prefetches_b;
  Index a_bytes;
  Index b_bytes;
  Index c_bytes;
};

struct Plan {
  Method method;
  Partition partition;
  /// Not set for a method that runs in place.
  Blocks blocks;
};

/// For `members` products like this one, which is not empty.
Plan plan_product(const Product& product, Index members, const Machine& machine, int threads);

/// For one of several layers on one a, which share its staged copy. The two of a gated pair take the same
/// parts: the second is given the plan of the `first`.
Plan plan_layer(const Product& layer, bool is_gated, const Plan* first, const Machine& machine, int threads);

/// The rows and columns that a gated pair computes of a part at a time.
std::pair<Index, Index> gated_piece(const Part& part);

/// The three steps of a plan. The last two take the product that is computed. A layer that is not alone
/// leaves no pass for afterwards.
Method choose_method(const Product& product, const Machine& machine, bool is_alone = true);
Partition choose_partition(const Product& computed, Index members, const Method& method,
                           const Machine& machine, int threads, bool is_alone = true);
Blocks choose_blocks(const Product& computed, const Method& method, const Partition& partition,
                     const Machine& machine);

/// The product that a method computes in place of the given one. A weight that it unpacks is at `unpacked`.
Product computed_product(const Product& product, const Method& method, void* unpacked = nullptr);

/// One of `parts_of_member`. The first is the largest, but in a triangle.
Part part_of(const Product& computed, const Method& method, const Partition& partition, Index index);

/// The bytes from one staged row of a to the next.
Index staged_row_stride(const Product& computed, const Method& method, Index depth);

/// How many of the members along a batch's innermost axis to join into the columns of one product. They share
/// a. 1 leaves them apart.
Index members_to_join(const Product& product, Index members);

/// Whether a complex product has a path of ours.
bool suits_complex_loops(const Product& product);

/// One line, for the trace.
std::string describe(const Plan& plan);

}  // namespace oarlock
