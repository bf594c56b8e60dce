#pragma once

#include <algorithm>

#include "kernels/range.hpp"

namespace oarlock::kernels {

/// Tap t of output o reads input `start + o·stride + t·dilation`, or padding if there is no such input.
struct Axis {
  Index inputs = 1;
  Index outputs = 1;
  Index taps = 1;
  Index stride = 1;
  Index dilation = 1;
  Index start = 0;
  /// Tap t is `first_tap + t·tap_step` of the weight's `kernel`. A transposed convolution skips some.
  Index kernel = 1;
  Index first_tap = 0;
  Index tap_step = 1;
  /// An average counts the taps that fall here.
  Range counted = {0, 1};

  /// The inputs from the first that so many neighbouring outputs read, to the last.
  Index span(Index count) const { return (count - 1) * stride + (taps - 1) * dilation + 1; }
  /// The padding that is read after the last input. It is negative if some inputs are left over.
  Index overhang() const { return start + span(outputs) - inputs; }

  /// The taps of an output that fall in a range of inputs.
  Range taps_within(Range range, Index output) const {
    const auto taps_before = [&](Index input) {
      const Index distance = input - start - output * stride;
      return std::clamp<Index>(dilation == 1 ? distance : ceil_div(distance, dilation), 0, taps);
    };
    return {taps_before(range.begin), taps_before(range.end)};
  }
  Range taps_on_inputs(Index output) const { return taps_within({0, inputs}, output); }

  /// The same axis with only these outputs.
  Axis part(Index first, Index count) const {
    Axis shorter = *this;
    shorter.start += first * stride;
    shorter.outputs = count;
    return shorter;
  }
};

}  // namespace oarlock::kernels
