#pragma once

// Stand-ins for some of CUDA's calls. They compute nothing, and fail where the real ones would, or would
// race.

namespace oarlock::test {

/// The one device that has no memory pools.
inline constexpr int device_without_pools = 1;

/// Blocks of device memory that have not been freed.
int live_allocations();

}  // namespace oarlock::test
