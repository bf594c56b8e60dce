#include "core/affinity.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>
#ifdef __linux__
#include <link.h>
#endif

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string_view>

#include "core/arithmetic.hpp"

namespace oarlock {
namespace {

/// Caps `cpus` by one cgroup's own quota, in either version's files. "max" and -1 both mean none.
int cap_by_folder(int cpus, const std::string& folder) {
  Index quota = 0;
  Index period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return cpus;
  return static_cast<int>(std::min<Index>(cpus, ceil_div(quota, period)));
}

/// Names a CPU's physical core by the lowest CPU on it.
int core_of(int cpu, const std::string& folder) {
  int core = 0;
  return std::ifstream(folder + "/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list") >> core
             ? core
             : cpu;
}

#ifdef __linux__

constexpr const char* cpu_folder = "/sys/devices/system/cpu";

/// Room for 8,192 CPUs.
using CpuMask = std::array<cpu_set_t, 8>;

Cpus affinity_of_main_thread() {
  CpuMask mask{};
  sched_getaffinity(getpid(), sizeof mask, mask.data());
  Cpus cpus;
  for (int cpu = 0; cpu < static_cast<int>(8 * sizeof mask); ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

void confine_this_thread(std::span<const int> cpus) {
  CpuMask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  sched_setaffinity(0, sizeof mask, mask.data());
}

/// The host's, since linking one would load a second. They are found by name, since wheels rename them and
/// load them out of sight of `dlsym`.
std::vector<std::string> openmp_runtimes() {
  struct Found {
    std::array<const char*, 8> paths;
    std::size_t count;
  } found{};
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* erased) {
        auto& [paths, count] = *static_cast<Found*>(erased);
        const std::string_view path = library->dlpi_name, name = path.substr(path.rfind('/') + 1);
        if (name.starts_with("libgomp") || name.starts_with("libomp") || name.starts_with("libiomp"))
          paths[count++] = library->dlpi_name;
        return count == paths.size() ? 1 : 0;
      },
      &found);
  return {found.paths.begin(), found.paths.begin() + found.count};
}

/// The sets of CPUs to which an OpenMP runtime binds its threads. It drew them from the process's first
/// affinity.
std::vector<Cpus> openmp_places(const std::string& runtime) {
  const std::unique_ptr<void, int (*)(void*)> library(dlopen(runtime.c_str(), RTLD_LAZY | RTLD_NOLOAD),
                                                      dlclose);
  if (!library) return {};
  const auto count = reinterpret_cast<int (*)()>(dlsym(library.get(), "omp_get_num_places"));
  const auto size = reinterpret_cast<int (*)(int)>(dlsym(library.get(), "omp_get_place_num_procs"));
  const auto list = reinterpret_cast<void (*)(int, int*)>(dlsym(library.get(), "omp_get_place_proc_ids"));
  std::vector<Cpus> places;
  for (int place = 0; count != nullptr && size != nullptr && list != nullptr && place < count(); ++place)
    list(place, places.emplace_back(size(place)).data());
  return places;
}

/// Asking starts some runtimes, so they are left alone unless they were told to bind.
bool is_openmp_told_to_bind() {
  return std::ranges::any_of(std::array{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

/// The main thread's, unless OpenMP has pinned it to its first place: then those of all the places.
Cpus allowed_cpus() {
  Cpus own = affinity_of_main_thread();
  if (!is_openmp_told_to_bind()) return own;
  std::set<int> all(own.begin(), own.end());
  for (const std::string& runtime : openmp_runtimes()) {
    const std::vector<Cpus> places = openmp_places(runtime);
    if (places.empty() || !std::ranges::is_permutation(places[0], own)) continue;
    for (const Cpus& place : places) all.insert(place.begin(), place.end());
  }
  return {all.begin(), all.end()};
}

#endif

}  // namespace

int cap_by_cgroup_quota(int cpus, const std::string& membership, const std::string& mount) {
  std::ifstream lines(membership);
  std::string hierarchy;
  std::string controllers;
  std::string path;
  while (std::getline(lines, hierarchy, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, path)) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string root = is_version_2 ? mount : mount + "/cpu";
    cpus = cap_by_folder(cpus, root);
    for (; path.starts_with('/'); path.erase(path.rfind('/'))) cpus = cap_by_folder(cpus, root + path);
  }
  return cpus;
}

int usable_cpus() {
  int cpus = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
#ifdef __linux__
  if (const Cpus allowed = allowed_cpus(); !allowed.empty()) cpus = static_cast<int>(allowed.size());
  cpus = cap_by_cgroup_quota(cpus, "/proc/self/cgroup", "/sys/fs/cgroup");
#endif
  return std::max(cpus, 1);
}

int count_cores(const Cpus& cpus, const std::string& folder) {
  std::set<int> cores;
  for (const int cpu : cpus) cores.insert(core_of(cpu, folder));
  return static_cast<int>(cores.size());
}

int usable_cores() {
#ifdef __linux__
  if (const int cores = count_cores(allowed_cpus(), cpu_folder); cores > 0)
    return std::min(cores, usable_cpus());
#endif
  return usable_cpus();
}

Cpus cores_before_twins(Cpus cpus, int first, const std::string& folder) {
  std::rotate(cpus.begin(), std::ranges::find(cpus, first), cpus.end());
  std::map<int, int> seen_on_core, turn;
  for (const int cpu : cpus) turn[cpu] = seen_on_core[core_of(cpu, folder)]++;
  std::ranges::stable_sort(cpus, {}, [&](int cpu) { return turn[cpu]; });
  return cpus;
}

Cpus cpus_for_threads() {
#ifdef __linux__
  return cores_before_twins(allowed_cpus(), sched_getcpu(), cpu_folder);
#else
  return {};
#endif
}

void prepare_worker_thread([[maybe_unused]] const Cpus& cpus, [[maybe_unused]] std::size_t number) {
#ifdef __linux__
  pthread_setname_np(pthread_self(), "oarlock");
  if (cpus.empty()) return;
  confine_this_thread(std::span(&cpus[number % cpus.size()], 1));
  confine_this_thread(cpus);
#endif
}

}  // namespace oarlock
