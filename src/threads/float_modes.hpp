#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace oarlock {

/// A thread's rounding direction, flushing of subnormals and traps. Not its exception flags.
class FloatModes {
 public:
#if defined(__x86_64__)
  static FloatModes current() { return FloatModes(_mm_getcsr() & ~flags); }
  void apply() const { _mm_setcsr((_mm_getcsr() & flags) | static_cast<unsigned>(bits_)); }
#elif defined(__aarch64__)
  static FloatModes current() {
    std::uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return FloatModes(bits);
  }
  void apply() const { asm volatile("msr fpcr, %0" : : "r"(bits_)); }
#else
  static FloatModes current() { return FloatModes(static_cast<std::uint64_t>(std::fegetround())); }
  void apply() const { std::fesetround(static_cast<int>(bits_)); }
#endif

  friend bool operator==(FloatModes, FloatModes) = default;

 private:
  [[maybe_unused]] static constexpr unsigned flags = 0x3F;

  explicit FloatModes(std::uint64_t bits) : bits_(bits) {}
  std::uint64_t bits_;
};

}  // namespace oarlock
