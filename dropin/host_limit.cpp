#include "host_limit.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <string_view>

#include "oarlock/context.hpp"

namespace oarlock::dropin {
namespace {

using Getter = int (*)();

int no_limit() { return 0; }

constinit std::atomic<Getter> host_threads = nullptr;
constinit std::atomic<int> host_default = 0;

/// Only the host's own copy knows its limit, and wheels rename that and load it out of sight of `dlsym`.
const char* path_of_host_blas() {
  const char* found = nullptr;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* result) {
        const std::string_view path = library->dlpi_name, name = path.substr(path.rfind('/') + 1);
        if (name.find("openblas") == std::string_view::npos && !name.starts_with("libmkl_rt")) return 0;
        *static_cast<const char**>(result) = library->dlpi_name;
        return 1;
      },
      &found);
  return found;
}

Getter find_getter(void* library) {
  for (const char* name :
       {"openblas_get_num_threads", "openblas_get_num_threads64_", "scipy_openblas_get_num_threads",
        "scipy_openblas_get_num_threads64_", "MKL_Get_Max_Threads"}) {
    if (void* getter = dlsym(library, name)) return reinterpret_cast<Getter>(getter);
  }
  return no_limit;
}

/// A count that the host's BLAS took from a variable, or from a main thread that OpenMP had pinned, is no
/// limit of the program's.
int least_default(void* library) {
  const auto processors = reinterpret_cast<Getter>(dlsym(library, "get_num_procs"));
  long threads = processors != nullptr ? processors() : cpu_info().usable_cpus;
  for (const char* name :
       {"MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS"}) {
    const char* value = std::getenv(name);
    if (const long given = value == nullptr ? 0 : std::strtol(value, nullptr, 10); given > 0)
      threads = std::min(threads, given);
  }
  return static_cast<int>(threads);
}

}  // namespace

int host_limit() {
  if (host_threads == nullptr) [[unlikely]] {
    const char* path = path_of_host_blas();
    void* library = path == nullptr ? nullptr : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (library != nullptr) host_default = least_default(library);
    host_threads = library != nullptr ? find_getter(library) : no_limit;
  }
  const int threads = host_threads.load()();
  return threads < host_default ? threads : 0;
}

}  // namespace oarlock::dropin
