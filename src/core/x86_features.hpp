#pragma once

#include <cstdint>

namespace oarlock {

/// The registers that say what an x86 CPU has, and what of it the operating system allows.
struct X86Registers {
  std::uint32_t vendor_ebx = 0;
  std::uint32_t leaf_1_eax = 0;
  std::uint32_t leaf_1_ecx = 0;
  std::uint32_t leaf_7_ebx = 0;
  std::uint32_t leaf_7_ecx = 0;
  std::uint32_t leaf_7_1_eax = 0;
  std::uint32_t saved_states = 0;  // XCR0
};

/// By feature bits alone: the compilers' `__builtin_cpu_supports` denies them all to Hygon and Zhaoxin.
/// Debian 12's cpu_features, cpuinfo and libcpuid lack AVX-VNNI, and glibc does not tell the vendor or the
/// family.
struct alignas(8) X86Features {
  constexpr X86Features() = default;
  constexpr explicit X86Features(const X86Registers& given) : is_known(true) {
    const auto has = [](std::uint32_t word, auto... bits) { return (((word >> bits) & 1) && ...); };
    constexpr int fma = 12, avx = 28, f16c = 29;
    constexpr int bmi = 3, avx_2 = 5, bmi2 = 8, avx512f = 16, avx512dq = 17, avx512bw = 30, avx512vl = 31;
    avx2 = has(given.saved_states, 1, 2) && has(given.leaf_1_ecx, fma, avx, f16c) &&
           has(given.leaf_7_ebx, bmi, avx_2, bmi2);
    avx512 = avx2 && has(given.saved_states, 5, 6, 7) &&
             has(given.leaf_7_ebx, avx512f, avx512dq, avx512bw, avx512vl);
    avx_vnni = avx2 && has(given.leaf_7_1_eax, 4);
    avx512_vnni = avx512 && has(given.leaf_7_ecx, 11);
    avx512_bf16 = avx512 && has(given.leaf_7_1_eax, 5);
    constexpr std::uint32_t amd = 0x68747541, hygon = 0x6F677948;  // "Auth" and "Hygo"
    has_amd_cores = given.vendor_ebx == amd || given.vendor_ebx == hygon;
    const std::uint32_t family = (given.leaf_1_eax >> 8 & 0xF) + (given.leaf_1_eax >> 20 & 0xFF);
    if (has_amd_cores && family == 0x19) zen = avx512 ? 4 : 3;
    if (has_amd_cores && family == 0x1A) zen = 5;
  }

  bool is_known = false;
  bool avx2 = false;
  bool avx512 = false;
  bool avx_vnni = false;
  bool avx512_vnni = false;
  bool avx512_bf16 = false;
  bool has_amd_cores = false;
  /// The generation, from 3 to 5, or else 0.
  std::uint8_t zen = 0;
};

/// Those of this CPU; none if it is not an x86.
X86Features x86_features();

}  // namespace oarlock
