#include "core/cpu.hpp"

#include <array>

#include "core/system.hpp"

namespace oarlock {
namespace {

constexpr std::array best_first{Isa::avx512, Isa::avx2, Isa::neon, Isa::portable};

}  // namespace

bool cpu_supports(Isa isa) {
#if defined(__x86_64__)
  __builtin_cpu_init();
  // Every CPU with AVX2 and FMA has F16C too, for which older compilers have no test.
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  if (isa == Isa::avx2) return has_avx2;
  if (isa == Isa::avx512) {
    return has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  }
#elif defined(__aarch64__)
  if (isa == Isa::neon) return true;
#endif
  return isa == Isa::portable;
}

bool has_byte_dot_product(Isa isa) {
#if defined(__x86_64__)
  return isa == Isa::avx512 && __builtin_cpu_supports("avx512vnni");
#else
  return isa == Isa::neon && has_arm_dot_product();
#endif
}

bool has_bf16_dot_product([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  return isa == Isa::avx512 && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

bool follows_long_strides() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

Isa best_isa(Isa cap) {
  for (const Isa isa : best_first) {
    if (isa <= cap && cpu_supports(isa)) return isa;
  }
  return Isa::portable;
}

std::string_view name_of(Isa isa) noexcept {
  switch (isa) {
    case Isa::portable: return "portable";
    case Isa::neon: return "neon";
    case Isa::avx2: return "avx2";
    case Isa::avx512: return "avx512";
  }
  return "unknown";
}

CpuInfo cpu_info() {
  CpuInfo info{
      .name = cpu_name(), .isas = {}, .usable_cpus = usable_cpus(), .l2_cache_bytes = l2_cache_bytes()};
  for (const Isa isa : best_first) {
    if (cpu_supports(isa)) info.isas.push_back(isa);
  }
  return info;
}

std::string_view version() noexcept { return OARLOCK_VERSION; }

}  // namespace oarlock
