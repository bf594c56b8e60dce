#include "core/x86_features.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <atomic>

namespace oarlock {
namespace {

X86Registers read_registers() {
  X86Registers read;
#if defined(__x86_64__)
  std::uint32_t unused = 0;
  __get_cpuid(0, &unused, &read.vendor_ebx, &unused, &unused);
  __get_cpuid(1, &read.leaf_1_eax, &unused, &read.leaf_1_ecx, &unused);
  std::uint32_t last_subleaf = 0;
  __get_cpuid_count(7, 0, &last_subleaf, &read.leaf_7_ebx, &read.leaf_7_ecx, &unused);
  if (last_subleaf >= 1) __get_cpuid_count(7, 1, &read.leaf_7_1_eax, &unused, &unused, &unused);
  if ((read.leaf_1_ecx & bit_OSXSAVE) != 0)
    asm volatile("xgetbv" : "=a"(read.saved_states), "=d"(unused) : "c"(0));
#endif
  return read;
}

/// Kept, since a virtual machine takes microseconds to answer.
constinit std::atomic<X86Features> kept;

}  // namespace

X86Features x86_features() {
  if (!kept.load(std::memory_order_relaxed).is_known) kept = X86Features(read_registers());
  return kept.load(std::memory_order_relaxed);
}

}  // namespace oarlock
