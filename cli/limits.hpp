#pragma once

#include <cstdint>

#include "oarlock/context.hpp"

// What the machine can do at best, measured in some milliseconds with no help from the library.

namespace oarlock::cli {

/// f32 operations a second, counting two for each fused multiply-add.
double measure_peak_flops(Isa isa, int threads);

/// Bytes a second when the threads read a buffer of this size again and again, a share each.
double measure_read_bandwidth(Isa isa, int threads, std::int64_t bytes);

}  // namespace oarlock::cli
