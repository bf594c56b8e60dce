#pragma once

#include "weights/panels.hpp"

namespace oarlock::rounding {

/// Whether the options ask for more than rounding to the nearest level of a symmetric grid.
inline bool is_asked_for(const PackOptions& options) {
  return options.search_scales || options.zero_points || options.calibration;
}

/// Writes every byte of panels in int8, int6 or int4. The weight is finite. Nothing is written if the
/// calibration is refused.
void quantize(const Checks& check, const ConstView& weight, const Panels& panels, const PackOptions& options,
              const Context& context);

}  // namespace oarlock::rounding
