#pragma once

#include <cstdint>

// The program's operator new keeps count, and fails when asked to.

namespace oarlock::test {

std::int64_t bytes_in_use();
/// The most that was in use at once since the last call.
std::int64_t take_peak_bytes();

/// From now on, one in `odds` of the calling thread's allocations fails. At 0 none does.
void fail_allocations(unsigned odds, unsigned seed = 1);
/// The same for threads that never call `fail_allocations`, such as the pool's.
void fail_allocations_elsewhere(unsigned odds);

}  // namespace oarlock::test
