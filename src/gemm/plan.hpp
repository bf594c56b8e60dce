#pragma once

#include <cstdint>
#include <limits>

#include "weights/matrix.hpp"

namespace oarlock {

/// `linear` sums along k in blocks of this size. It decides the bits of every result, and never changes.
inline constexpr Index packed_depth_block = 512;

/// Blocks no deeper than this are walked along b's rows, and the depth is the outer loop.
inline constexpr Index shallow_depth_block = 64;

enum class Path : std::uint8_t {
  tiny,       // The right operand fits in registers.
  direct,     // One block, with a and c where they lie.
  one_row,    // One row of a, against the rows of b in turn.
  blocked,    // Blocks sized for the caches, multiplied by tiles.
  dots,       // The same, by dot products: few rows, against a right operand that is contiguous along k.
  bf16_dots,  // Blocks, multiplied by the CPU's bf16 dot product.
  integers,   // Exact sums of bytes.
};

/// How to compute a product. It is a function of shapes, strides and types and never of threads, as it sets
/// the order of the sums.
struct Plan {
  Path path = Path::blocked;
  /// Whether to compute the transposed product instead. The rest describes the product that is computed.
  bool transposes = false;
  /// Whether a and c go through contiguous scratch, and b through panels.
  bool stages_a = false;
  bool stages_b = false;
  bool stages_c = false;
  Index depth_block = packed_depth_block;
  /// A rough cost, to choose among plans and to share work.
  double cycles = 0;
};

/// For a product that is not empty.
Plan plan_product(const Product& product, const ContextState& context);

/// A split of a product's output among tasks.
class Grid {
 public:
  /// About `tasks` parts, which between them read as little as possible.
  Grid(const Product& product, const Plan& plan, const ContextState& context, Index tasks);

  Index parts() const { return row_parts_ * column_parts_; }
  /// Of all the parts, with what each reads again.
  double cost() const { return static_cast<double>(parts()) * part_cost_; }
  /// In the coordinates of the product that is computed.
  Part part(Index index) const;

 private:
  Index rows_;
  Index columns_;
  Index column_unit_;
  Index row_parts_ = 1;
  Index column_parts_ = 1;
  double part_cost_ = std::numeric_limits<double>::infinity();
};

}  // namespace oarlock
