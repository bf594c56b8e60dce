#pragma once

#include <bit>

#include "kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Every other piece of `low`, then of `high`. The pieces are lanes, within each 16-byte block, until
/// `Merged` lanes fill a block, and after that whole blocks. Both move faster than lanes across blocks.
template <class T, bool Odd, int Merged>
HWY_INLINE Vec<T> every_other(Vec<T> low, Vec<T> high) {
  const Tag<T> d;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  constexpr int picks = Odd ? 0xDD : 0x88;
  constexpr bool takes_blocks = Merged * sizeof(T) >= 16;
  if (!takes_blocks && sizeof(T) == 8)
    return Odd ? hn::InterleaveUpper(d, low, high) : hn::InterleaveLower(d, low, high);
  const auto first = hn::BitCast(Tag<float>(), low).raw;
  const auto second = hn::BitCast(Tag<float>(), high).raw;
#if HWY_TARGET == HWY_AVX3
  return hn::BitCast(d, Vec<float>{takes_blocks ? _mm512_maskz_shuffle_f32x4(0xFFFF, first, second, picks)
                                                : _mm512_maskz_shuffle_ps(0xFFFF, first, second, picks)});
#else
  if (takes_blocks) return Odd ? hn::ConcatUpperUpper(d, high, low) : hn::ConcatLowerLower(d, high, low);
  return hn::BitCast(d, Vec<float>{_mm256_shuffle_ps(first, second, picks)});
#endif
#else
  // Found by the arguments' namespace, since the target with one lane lacks them.
  return Odd ? ConcatOdd(d, high, low) : ConcatEven(d, high, low);
#endif
}

/// Transposes a square of vectors. Each round deals the even pieces to the first half and the odd to the
/// second.
template <class T, int Merged = 1>
HWY_INLINE void transpose_square([[maybe_unused]] Vec<T> (&square)[lanes<T>]) {
  if constexpr (Merged < lanes<T>) {
    Vec<T> dealt[lanes<T>];
    for_each_constant<lanes<T> / 2>([&](auto i) OARLOCK_INLINE_LAMBDA {
      dealt[i] = every_other<T, false, Merged>(square[2 * i], square[2 * i + 1]);
      dealt[lanes<T> / 2 + i] = every_other<T, true, Merged>(square[2 * i], square[2 * i + 1]);
    });
    for_each_constant<lanes<T>>([&](auto i) OARLOCK_INLINE_LAMBDA { square[i] = dealt[i]; });
    transpose_square<T, 2 * Merged>(square);
  }
}

/// The same for vectors that may be shorter than the machine's.
template <class D, int Size>
HWY_INLINE void transpose_square(D d, hn::Vec<D> (&square)[Size]) {
  if constexpr (Size == lanes<hn::TFromD<D>>) {
    transpose_square<hn::TFromD<D>>(square);
  } else {
    for_each_constant<std::countr_zero(unsigned{Size})>([&](auto /*round*/) OARLOCK_INLINE_LAMBDA {
      hn::Vec<D> dealt[Size];
      for_each_constant<Size / 2>([&](auto i) OARLOCK_INLINE_LAMBDA {
        dealt[i] = ConcatEven(d, square[2 * i + 1], square[2 * i]);
        dealt[Size / 2 + i] = ConcatOdd(d, square[2 * i + 1], square[2 * i]);
      });
      for_each_constant<Size>([&](auto i) OARLOCK_INLINE_LAMBDA { square[i] = dealt[i]; });
    });
  }
}

/// Combines the lanes of each vector, by the same tree for all. The results come out in order in the first
/// lanes.
template <class T, int Merged = 1, int Count, class Combine>
HWY_INLINE void reduce_each([[maybe_unused]] Vec<T> (&vectors)[Count],
                            [[maybe_unused]] const Combine& combine) {
  if constexpr (Merged < lanes<T>) {
    constexpr int count = (Count + Merged - 1) / Merged;
    for_each_constant<(count + 1) / 2>([&](auto i) OARLOCK_INLINE_LAMBDA {
      const Vec<T> low = vectors[2 * i];
      const Vec<T> high = vectors[2 * i + 1 < count ? 2 * i + 1 : 2 * i];
      vectors[i] = combine(every_other<T, false, Merged>(low, high), every_other<T, true, Merged>(low, high));
    });
    reduce_each<T, 2 * Merged>(vectors, combine);
  }
}

template <class T, int Count>
HWY_INLINE void total_each(Vec<T> (&vectors)[Count]) {
  reduce_each<T>(vectors, [](Vec<T> a, Vec<T> b) OARLOCK_INLINE_LAMBDA { return a + b; });
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
