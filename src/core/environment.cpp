#include "core/environment.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "core/affinity.hpp"
#include "core/cpu.hpp"
#include "core/lazy.hpp"
#include "core/system.hpp"
#include "core/text.hpp"

namespace oarlock {
namespace {

std::string variable(const char* name, const char* fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

int read_threads() {
  const std::string value = variable("OARLOCK_NUM_THREADS");
  if (value.empty()) return std::min(usable_cpus(), max_threads);
  int threads = 0;
  const char* end = value.data() + value.size();
  if (std::from_chars(value.data(), end, threads).ptr != end || threads < 1 || threads > max_threads) {
    fail(ErrorCode::invalid_argument, "OARLOCK_NUM_THREADS is '{}' but must be a whole number from 1 to {}",
         value, max_threads);
  }
  return threads;
}

Isa read_isa() {
  const std::string value = variable("OARLOCK_ISA", "avx512");
  return best_isa(isa_named("OARLOCK_ISA", value));
}

constinit Lazy<Environment> settings;

}  // namespace

const Environment& environment() {
  return settings.get([] {
    return std::make_unique<Environment>(Environment{.threads = read_threads(),
                                                     .isa = read_isa(),
                                                     .backend = variable("OARLOCK_BACKEND", "native"),
                                                     .lapack = variable("OARLOCK_LAPACK"),
                                                     .trace = variable("OARLOCK_TRACE"),
                                                     .l2_cache_bytes = l2_cache_bytes()});
  });
}

}  // namespace oarlock
