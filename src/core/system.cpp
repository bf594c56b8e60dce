#include "core/system.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>
#if defined(__linux__)
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <array>
#include <fstream>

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

#ifdef __linux__
/// Room for 8,192 CPUs.
struct Affinity {
  std::array<cpu_set_t, 8> sets{};
  bool read_from_process() { return sched_getaffinity(getpid(), sizeof sets, sets.data()) == 0; }
};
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
  if (Affinity affinity; affinity.read_from_process())
    cpus = CPU_COUNT_S(sizeof affinity.sets, affinity.sets.data());
  cpus = cap_by_cgroup_quota(cpus, "/proc/self/cgroup", "/sys/fs/cgroup");
#endif
  return std::max(cpus, 1);
}

std::string cpu_name() {
#ifdef __linux__
  std::ifstream lines("/proc/cpuinfo");
  for (std::string line; std::getline(lines, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
#endif
  utsname system{};
  uname(&system);
  return system.machine;
}

Index l2_cache_bytes() {
  Index bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
  bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  return bytes > 0 ? bytes : Index{1} << 20;  // Arm servers do not say, and have at least this.
}

bool has_arm_dot_product() {
#if defined(__linux__) && defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  madvise(data, static_cast<std::size_t>(bytes), MADV_HUGEPAGE);
#endif
}

int self_binding_flag() {
#ifdef RTLD_DEEPBIND
  void* libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
  if (libc != nullptr && dlsym(libc, "malloc") == dlsym(RTLD_DEFAULT, "malloc")) return RTLD_DEEPBIND;
#endif
  return 0;
}

void prepare_worker_thread() {
#ifdef __linux__
  pthread_setname_np(pthread_self(), "oarlock");
  if (Affinity affinity; affinity.read_from_process())
    sched_setaffinity(0, sizeof affinity.sets, affinity.sets.data());
#endif
}

}  // namespace oarlock
