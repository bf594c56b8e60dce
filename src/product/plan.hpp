#pragma once

#include <string>
#include <utility>

#include "product/product.hpp"
#include "product/tuning.hpp"

// A plan decides everything about how a product runs, and holds no pointer to an operand. It is a pure
// function of shapes, strides, types, the machine and the threads, so it can be printed, kept, and made for
// a machine that is only described. One of another architecture gets the portable kernels' schemes.

namespace oarlock {

/// The scheme, and what it needs staged. Threads never affect it, as it sets the order of the sums.
struct Method {
  const kernels::Scheme* scheme;
  /// For the last depth block, which may end inside a line.
  const kernels::Scheme* last_scheme = scheme;
  /// If set, it takes all of a part at once, with a and c where they lie.
  kernels::BatchKernel in_place = nullptr;
  /// Whether a packed weight is first copied out as a plain matrix.
  bool unpacks_weight = false;
  /// Whether to compute the transposed product instead. The rest describes the product that is computed.
  bool transposes = false;
  /// Whether a and c go through contiguous scratch.
  bool stages_a = false;
  bool stages_c = false;
  /// Whether the depth is the outer loop, so that b is read along its rows.
  bool walks_rows_of_b = false;
  /// In place: whether the operands come from beyond the cache, and are worth prefetching.
  bool streams_a = false;
  /// See `Machine::prefers_near_prefetch` and `prefers_one_stream`.
  bool prefetches_near = false;
  bool reads_one_stream = false;
  Index depth_block = tuning::depth_block;
  /// A rough cost, to choose among methods and to share work.
  double cycles = 0;

  bool stages_b() const { return scheme->unpack != nullptr; }
};

/// How the work is cut into parts. Each thread begins on a run of neighbouring ones.
struct Partition {
  int threads = 1;
  /// Whether a is staged once for all parts.
  bool shares_a = false;
  /// Whether other layers may share that copy.
  bool has_company = false;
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
  /// Of a piece whose sums go to scratch first.
  Index output_rows = 0;
  Index output_columns = 0;
  Index rows = 0;
  Index columns = 0;
  Index span = 0;          // The depth of staged a: whole depth blocks.
  Index column_block = 0;  // Of a block of b.
  bool streams_a = false;
  bool prefetches_b = false;
  Index a_bytes = 0;
  Index room_bytes = 0;  // For the scheme.
};

struct Plan {
  Method method;
  Partition partition = {};
  /// A method that runs in place has no loops.
  Blocks blocks = {};

  bool is_one_call() const {
    return method.in_place != nullptr && !method.unpacks_weight && partition.threads == 1;
  }
};

/// For `members` products like this one, which is not empty.
Plan plan_product(const Product& product, Index members, const Machine& machine, int threads);

/// For one of several layers on one a, which share its staged copy.
Plan plan_layer(const Product& layer, const Machine& machine, int threads);

/// The most rows of such an a.
inline Index tallest_shared_band(Index depth, DType sums) {
  return std::max(tuning::most_shared_a_bytes / std::max<Index>(depth * bytes_of(sums), 1),
                  tuning::least_band);
}

/// For two such layers whose results are multiplied. They take the same parts.
std::pair<Plan, Plan> plan_gated(const Product& gate, const Product& factor, const Machine& machine,
                                 int threads);

/// The three steps of a plan. The last two take the product that is computed. A layer that is not alone
/// leaves no pass for afterwards.
Method choose_method(const Product& product, const Machine& machine, bool is_alone = true);
Partition choose_partition(const Product& computed, Index members, const Method& method, int threads,
                           bool is_alone = true);
Blocks choose_blocks(const Product& computed, const Method& method, const Partition& partition,
                     const Machine& machine);

/// The product that a method computes in place of the given one. A weight that it unpacks is at `unpacked`.
Product computed_product(const Product& product, const Method& method, void* unpacked = nullptr);

/// One of `parts_of_member`. The first is the largest, but in a triangle.
Part part_of(const Product& computed, const Method& method, const Partition& partition, Index index);

/// How many of the members along a batch's innermost axis to join into the columns of one product. They share
/// a. 1 leaves them apart.
Index members_to_join(const Product& product, Index members);

/// Whether a complex product has a scheme of ours.
bool suits_complex_loops(const Product& product);

/// One line, for the trace.
std::string describe(const Plan& plan);

}  // namespace oarlock
