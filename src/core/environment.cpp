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

/// `OMP_NUM_THREADS` may list a count for each level of nesting. It is not ours, so nonsense in it is no
/// error.
int threads_if_not_told() {
  const long of_openmp = std::strtol(variable("OMP_NUM_THREADS").c_str(), nullptr, 10);
  const long threads = of_openmp > 0 ? std::min<long>(of_openmp, usable_cpus()) : usable_cores();
  return static_cast<int>(std::min<long>(threads, max_threads));
}

int read_threads(bool is_tolerant) {
  const std::string value = variable("OARLOCK_NUM_THREADS");
  int threads = 0;
  const char* end = value.data() + value.size();
  if (std::from_chars(value.data(), end, threads).ptr == end && threads >= 1 && threads <= max_threads)
    return threads;
  if (value.empty() || is_tolerant) return threads_if_not_told();
  fail(ErrorCode::invalid_argument, "OARLOCK_NUM_THREADS is '{}' but must be a whole number from 1 to {}",
       value, max_threads);
}

Isa read_isa(bool is_tolerant) {
  try {
    return best_isa(isa_named("OARLOCK_ISA", variable("OARLOCK_ISA", "avx512")));
  } catch (const Error&) {
    if (!is_tolerant) throw;
    return best_isa(Isa::avx512);
  }
}

constinit Lazy<Environment> strict_settings, tolerant_settings;

}  // namespace

const Environment& environment(bool is_tolerant) {
  return (is_tolerant ? tolerant_settings : strict_settings).get([&] {
    return std::make_unique<Environment>(Environment{.threads = read_threads(is_tolerant),
                                                     .isa = read_isa(is_tolerant),
                                                     .backend = variable("OARLOCK_BACKEND", "native"),
                                                     .lapack = variable("OARLOCK_LAPACK"),
                                                     .trace = variable("OARLOCK_TRACE"),
                                                     .l2_cache_bytes = l2_cache_bytes()});
  });
}

}  // namespace oarlock
