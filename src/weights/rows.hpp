#pragma once

#include "weights/matrix.hpp"
#include "weights/weight.hpp"

// Reading a packed weight's rows.

namespace oarlock {

/// Copies rows [first, first + count), which lie in one panel, to the start of `out`.
void read_rows(const Panels& panels, Index first, Index count, const Matrix& out, Isa isa);

/// Writes the rows of the panel that begins at `first` to their places in checked `parts`.
void read_quantized_panel(const Panels& panels, Index first, const QuantizedParts& parts, Isa isa);

}  // namespace oarlock
