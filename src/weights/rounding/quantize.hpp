#pragma once

#include "weights/weight.hpp"

namespace oarlock::rounding {

/// Whether the options ask for more than rounding to the nearest level of a symmetric grid.
inline bool is_asked_for(const PackOptions& options) {
  return options.search_scales || options.zero_points || options.calibration;
}

/// Writes every byte of a weight whose storage has groups. The values are finite. Nothing is written if the
/// calibration is refused.
void quantize(const Checks& check, const ConstView& values, PackedWeight& packed, const PackOptions& options,
              const Context& context);

/// Rounds new values into such a weight, the way that it was rounded. What a search or a calibration found
/// stays wherever it still serves. A failure changes nothing.
void quantize_again(const ConstView& values, PackedWeight& packed, const Context& context);

}  // namespace oarlock::rounding
