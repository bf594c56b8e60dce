#pragma once

#include "core/arithmetic.hpp"
#include "oarlock/dtype.hpp"

namespace oarlock {

/// Copies `count` elements, with strides in elements.
using ConvertRun = void (*)(const void* from, Index from_stride, void* to, Index to_stride, Index count);

/// The plain loop for any two element types, by the rules of `copy`. Null from complex to real.
ConvertRun converter(DType from, DType to);

}  // namespace oarlock
