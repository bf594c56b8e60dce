#pragma once

#include "kernels/attention/blocks.hpp"
#include "kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Asks for each line of a region once, an equal number at each turn of a loop. Unlike `Lookahead`, it keeps
/// up with a kernel that only waits for memory.
class Prefetcher {
 public:
  HWY_INLINE Prefetcher(const Ahead& ahead, Index turns) : to_l1_(ahead.to_l1) {
    const Region& region = ahead.region;
    if (region.runs == 0) return;
    next_ = static_cast<const std::byte*>(region.start);
    const bool is_aligned = (reinterpret_cast<Index>(region.start) | region.run_stride) % cache_line == 0;
    run_lines_ = ceil_div(region.run_bytes, cache_line) + (is_aligned ? 0 : 1);
    left_in_run_ = run_lines_;
    gap_ = region.run_stride - run_lines_ * cache_line;
    left_ = region.runs * run_lines_;
    each_turn_ = ceil_div(left_, std::max<Index>(turns, 1));
  }

  HWY_INLINE void turn() {
    if (left_ != 0) to_l1_ ? fetch<true>() : fetch<false>();
  }

 private:
  template <bool ToL1>
  HWY_INLINE void fetch() {
    const std::byte* next = next_;
    Index left_in_run = left_in_run_, count = std::min(each_turn_, left_);
    left_ -= count;
    do {
      ToL1 ? prefetch_to_l1(next) : prefetch_to_l2(next);
      next += cache_line;
      if (HWY_UNLIKELY(--left_in_run == 0)) next += gap_, left_in_run = run_lines_;
    } while (--count != 0);
    next_ = next;
    left_in_run_ = left_in_run;
  }

  bool to_l1_;
  const std::byte* next_ = nullptr;
  Index left_ = 0;
  Index left_in_run_ = 0;
  Index each_turn_ = 0;
  Index run_lines_ = 0;
  Index gap_ = 0;
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
