#pragma once

#include "oarlock/context.hpp"

namespace oarlock {

/// Whether this CPU can run this build's kernels for `isa`.
bool cpu_supports(Isa isa);

/// Whether kernels for `isa` may use the optional instructions: VNNI or Arm's sdot, and AVX-512's for bf16.
bool has_byte_dot_product(Isa isa);
bool has_bf16_dot_product(Isa isa);

/// Whether the CPU reads rows that lie far apart about as fast as contiguous ones. AMD's prefetchers follow
/// any stride, where Intel's stop at 2 KB.
bool follows_long_strides();

/// The best supported instruction set that is not above `cap`.
Isa best_isa(Isa cap = Isa::avx512);

}  // namespace oarlock
