#pragma once

#include <cstdlib>

namespace oarlock::test {

/// False under an emulator or a sanitizer, which hold locks of their own across a fork.
inline bool can_fork_among_threads() { return std::getenv("OARLOCK_TEST_NO_FORKS_AMONG_THREADS") == nullptr; }

}  // namespace oarlock::test
