#pragma once

#include <string>

#include "core/arithmetic.hpp"
#include "oarlock/context.hpp"

namespace oarlock {

inline constexpr int max_threads = 1024;

/// The `OARLOCK_*` variables, with the machine's defaults for those that are not set.
struct Environment {
  int threads;
  Isa isa;
  std::string backend;
  std::string lapack;
  std::string trace;
  Index l2_cache_bytes;
};

/// Read once, on first use. Throws, naming the variable, while one makes no sense, unless it `is_tolerant`.
const Environment& environment(bool is_tolerant = false);

}  // namespace oarlock
