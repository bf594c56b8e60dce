#pragma once

#include "convolution/plan.hpp"

// Moving pixels between operands and scratch.

namespace oarlock::convolving {

/// Some of the outputs.
struct Box {
  Coordinates corner;
  Coordinates sizes;

  friend bool operator==(const Box&, const Box&) = default;
};

/// Between any two layouts and types.
void copy_pixels(Isa isa, const Image& from, const Image& to, const Coordinates& sizes, Index channels);

/// Fills `memory` with the window of a box, from these channels of x, as the plan lays it out. Returns
/// where its first patch begins, which is before `memory` if that has padding which is skipped.
const void* stage_window(const Problem& problem, const Plan& plan, const Box& box, Range channels,
                         std::byte* memory, Isa isa);

}  // namespace oarlock::convolving
