#include "core/system.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>
#if defined(__linux__)
#include <sys/auxv.h>
#endif

#include <fstream>
#include <memory>

namespace oarlock {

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

void discard_pages(void* data, Index bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  auto size = static_cast<std::size_t>(bytes);
  if (std::align(page, page, data, size) != nullptr) madvise(data, size / page * page, MADV_DONTNEED);
}

int self_binding_flag() {
#ifdef RTLD_DEEPBIND
  void* libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
  if (libc != nullptr && dlsym(libc, "malloc") == dlsym(RTLD_DEFAULT, "malloc")) return RTLD_DEEPBIND;
#endif
  return 0;
}

}  // namespace oarlock
