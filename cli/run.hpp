#pragma once

#include <string>
#include <vector>

namespace oarlock::cli {

/// Replaces this process with `command`, with liboarlock_blas.so preloaded. Returns a shell's status only if
/// the command cannot be started.
int run_with_preload(std::vector<std::string> command);

}  // namespace oarlock::cli
