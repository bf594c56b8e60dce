#pragma once

#include "oarlock/packed.hpp"

// `repack` and `unpack` for a convolution's weight in its own shape.

namespace oarlock {

inline bool is_shaped_as_kernel(const ConstView& values, const PackedWeight& weight) {
  return weight.layout().kernel.axes() > 0 && values.rank() > 2;
}

void repack_kernel(const ConstView& values, PackedWeight& weight, const Context& context);
void unpack_kernel(const PackedWeight& weight, const View& out, const Context& context);

}  // namespace oarlock
