#pragma once

#include "kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Transposes a square of vectors. Each round deals the even lanes to the first half and the odd to the
/// second.
template <class T>
HWY_INLINE void transpose_square([[maybe_unused]] Vec<T> (&square)[lanes<T>]) {
#if HWY_TARGET != HWY_SCALAR
  constexpr int half = lanes<T> / 2;
  OARLOCK_UNROLL
  for (int round = 1; round < lanes<T>; round *= 2) {
    Vec<T> dealt[lanes<T>];
    OARLOCK_UNROLL
    for (int i = 0; i < half; ++i) {
      dealt[i] = hn::ConcatEven(Tag<T>(), square[2 * i + 1], square[2 * i]);
      dealt[half + i] = hn::ConcatOdd(Tag<T>(), square[2 * i + 1], square[2 * i]);
    }
    OARLOCK_UNROLL
    for (int i = 0; i < lanes<T>; ++i) square[i] = dealt[i];
  }
#endif
}

/// Adds up the lanes of each vector, by the same tree for all. The totals come out in order in the first
/// lanes.
template <class T, int Count>
HWY_INLINE void total_each([[maybe_unused]] Vec<T> (&vectors)[Count]) {
#if HWY_TARGET != HWY_SCALAR
  OARLOCK_UNROLL
  for (int merged = 1; merged < lanes<T>; merged *= 2) {
    const int count = (Count + merged - 1) / merged;
    OARLOCK_UNROLL
    for (int i = 0; i < Count; i += 2) {
      if (i >= count) continue;
      const Vec<T> low = vectors[i];
      const Vec<T> high = vectors[i + 1 < count ? i + 1 : i];
      vectors[i / 2] = hn::ConcatEven(Tag<T>(), high, low) + hn::ConcatOdd(Tag<T>(), high, low);
    }
  }
#endif
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
