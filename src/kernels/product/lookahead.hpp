#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/product/kernels.hpp"
#include "kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Prefetches a region a little at each step of a kernel, so that memory and arithmetic overlap evenly.
class Lookahead {
 public:
  /// Touches one cached line over and over, which spares kernels a variant without prefetching.
  HWY_INLINE Lookahead() : next_(reinterpret_cast<std::uintptr_t>(this)) {}

  HWY_INLINE Lookahead(const Region& region, Index steps) : Lookahead() {
    if (region.runs == 0 || steps < 4 * region.runs) return;
    const auto steps_per_run =
        static_cast<std::uint32_t>(steps) / static_cast<std::uint32_t>(region.runs) / 4 * 4;
    const auto start = reinterpret_cast<std::uintptr_t>(region.start);
    const bool is_aligned =
        ((start | static_cast<std::uintptr_t>(region.run_stride)) & (cache_line - 1)) == 0;
    const auto run_bytes = static_cast<std::uint32_t>(region.run_bytes + (is_aligned ? 0 : cache_line));
    next_ = start;
    step_ = (run_bytes + steps_per_run - 1) / steps_per_run;
    run_end_ = start + run_bytes;
    run_bytes_ = run_bytes;
    run_stride_ = static_cast<std::uintptr_t>(region.run_stride);
  }

  /// For step `Step` of a loop that is unrolled four times at most. Skips what would touch a line again.
  template <int Step>
  HWY_INLINE void prefetch() const {
    const auto touch = [&](int steps) OARLOCK_INLINE_LAMBDA {
      prefetch_to_l2(reinterpret_cast<const void*>(next_ + steps * step_));
    };
    if (Step == 0) touch(0);
    if (Step == 2 && step_ > cache_line / 4) touch(2);
    if (Step == 3 && step_ > cache_line / 2) {
      touch(1);
      touch(3);
    }
  }

  HWY_INLINE void move(int steps) {
    next_ += steps * step_;
    if (HWY_UNLIKELY(next_ >= run_end_)) {
      run_end_ += run_stride_;
      next_ = run_end_ - run_bytes_;
    }
  }

  /// Takes the position of a copy, which a kernel made so as to keep it in registers.
  HWY_INLINE void continue_from(const Lookahead& copy) {
    next_ = copy.next_;
    run_end_ = copy.run_end_;
  }

 private:
  std::uintptr_t next_;
  std::uintptr_t step_ = 0;
  std::uintptr_t run_end_ = UINTPTR_MAX;
  std::uintptr_t run_bytes_ = 0;
  std::uintptr_t run_stride_ = 0;
};

/// Evenly spaced addresses that move together. One pointer serves three, as x86 can add an index once or
/// twice; left alone, compilers keep a pointer for each and run out of registers.
template <int Count>
class Cursors {
 public:
  HWY_INLINE Cursors(const void* first, Index spacing) : spacing_(spacing) {
    OARLOCK_UNROLL
    for (int base = 0; base < bases; ++base)
      bases_[base] = static_cast<const std::byte*>(first) + 3 * base * spacing;
  }

  template <class T>
  HWY_INLINE const T* at(int index) {
#if HWY_ARCH_X86
    // Otherwise g++ computes each sum once, and keeps it on the stack.
    if (index % 3 != 0) asm volatile("" : "+r"(spacing_));
#endif
    return reinterpret_cast<const T*>(bases_[index / 3] + index % 3 * spacing_);
  }

  HWY_INLINE void move(Index bytes) {
    OARLOCK_UNROLL
    for (int base = 0; base < bases; ++base) {
      bases_[base] += bytes;
      asm("" : "+r"(bases_[base]));
    }
  }

 private:
  static constexpr int bases = (Count + 2) / 3;
  const std::byte* bases_[bases];
  Index spacing_;
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
