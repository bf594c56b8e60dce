#pragma once

#include "core/shapes.hpp"
#include "oarlock/view.hpp"

namespace oarlock {

/// Loops over an output and two inputs of its shape, with the output's shortest stride innermost.
LoopNest<3> in_memory_order(const ConstView& y, const Dims& first_strides, const Dims& second_strides);

}  // namespace oarlock
