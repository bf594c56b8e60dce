#pragma once

#include "oarlock/context.hpp"

namespace oarlock {

/// Whether this CPU can run this build's kernels for `isa`.
bool cpu_supports(Isa isa);

/// The best supported instruction set that is not above `cap`.
Isa best_isa(Isa cap = Isa::avx512);

}  // namespace oarlock
