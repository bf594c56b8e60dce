#include "core/cpu.hpp"

#include <array>

#include "core/affinity.hpp"
#include "core/system.hpp"
#include "core/text.hpp"
#include "core/x86_features.hpp"

namespace oarlock {
namespace {

#ifdef OARLOCK_ONLY_ISA
constexpr std::array best_first{Isa::OARLOCK_ONLY_ISA};
#else
constexpr std::array best_first{Isa::avx512, Isa::avx2, Isa::neon, Isa::portable};
#endif

}  // namespace

bool cpu_supports(Isa isa) {
  if (isa == Isa::avx2) return x86_features().avx2;
  if (isa == Isa::avx512) return x86_features().avx512;
#if defined(__aarch64__)
  if (isa == Isa::neon) return true;
#endif
  return isa == Isa::portable;
}

bool has_byte_dot_product(Isa isa) {
  if (isa == Isa::avx2) return x86_features().avx_vnni;
  return isa == Isa::neon ? has_arm_dot_product() : isa == Isa::avx512 && x86_features().avx512_vnni;
}

bool has_bf16_dot_product(Isa isa) { return isa == Isa::avx512 && x86_features().avx512_bf16; }

bool follows_long_strides() { return x86_features().has_amd_cores; }

bool has_distant_cores() { return x86_features().has_amd_cores; }

bool prefers_near_prefetch() { return x86_features().zen == 4; }

bool prefers_one_stream() { return x86_features().zen == 5; }

bool prefers_l1_prefetch() { return x86_features().zen == 5; }

Isa isa_named(std::string_view setting, std::string_view name) {
  for (const Isa isa : best_first) {
    if (name == name_of(isa)) return isa;
  }
  fail(ErrorCode::invalid_argument, "{} is '{}' but must be avx512, avx2, neon or portable", setting, name);
}

Isa best_isa(Isa cap) {
  for (const Isa isa : best_first) {
    if (isa <= cap && cpu_supports(isa)) return isa;
  }
  fail(ErrorCode::unavailable, "this build has only the {} kernels, which the CPU or the cap of {} rules out",
       name_of(best_first[0]), name_of(cap));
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
