#pragma once

#include "convolution/window.hpp"
#include "core/memory.hpp"

namespace oarlock::convolving {

/// A slice of a box.
struct Unit {
  Box box;
  /// The channels that it reads, and those that it writes.
  Range inputs;
  Range outputs;
};

Unit unit_at(const Problem& problem, const Plan& plan, Index number);

/// One thread's way between the operands and a kernel's block. It has its memory before it writes.
class Operands {
 public:
  Operands(const Problem& problem, const Plan& plan, Isa isa, Arena& arena);

  /// Where the unit's first patch begins: in x, or in a window that this stages.
  const void* window_of(const Unit& unit) const;

  /// The box's part of y from a channel, or the scratch that stands in for it.
  Image sums_of(const Box& box, Index column) const;

  /// Points c and the addend at the block's columns from `column`.
  void begin_columns(const Unit& unit, Index column, kernels::PixelBlock& block) const;
  /// Points b at the weights of those columns from `step`. The last block of the depth gets the epilogue.
  void begin_depth(Index column, Index step, bool is_last, kernels::PixelBlock& block);
  /// Leaves those columns in y.
  void end_columns(const Unit& unit, Index column, const kernels::PixelBlock& block) const;

 private:
  const Problem& problem_;
  const Plan& plan_;
  Isa isa_;
  Index sums_stride_;
  std::byte* window_;
  std::byte* sums_;
  std::byte* room_;
  Groups groups_;
};

}  // namespace oarlock::convolving
