#pragma once

#include <numbers>

#include "kernels/rows/lane_sums.hpp"

// Rotary embedding, with a sine and cosine of our own so that no C library affects the bits.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Taylor's series of cos x from `first` = 0, or of sin x / x from 1. It is exact to rounding within ±π/4.
HWY_INLINE Vec<double> alternating_series(Vec<double> square, int first) {
  Vec<double> sum = splat(1.0);
  OARLOCK_UNROLL
  for (int power = first + 16; power > first; power -= 2)
    sum = fma(sum * splat(-1.0 / (power * (power - 1))), square, splat(1.0));
  return sum;
}

template <class T>
void find_angles(double position, const double* frequencies, Index pairs, void* angles) {
  using V = Vec<double>;
  for_each_lanes<double>(pairs, [&](Index i, const auto& some) OARLOCK_INLINE_LAMBDA {
    const V frequency = some.load(frequencies + i);
    const V turns = fma(splat(position), frequency, hn::Neg(hn::Round(splat(position) * frequency)));
    const V quarters = hn::Round(turns * splat(4.0));
    const V x = fma(quarters, splat(-0.25), turns) * splat(2 * std::numbers::pi);
    const V cosine = alternating_series(x * x, 0);
    const V sine = alternating_series(x * x, 1) * x;
    // The cosine and sine of -2 to 2 quarter turns.
    const V along = splat(1.0) - hn::Abs(quarters);
    const V across = quarters * (splat(2.0) - hn::Abs(quarters));
    double results[2][lanes<double>];
    store(cosine * along - sine * across, results[0]);
    store(sine * along + cosine * across, results[1]);
    for (Index lane = 0; lane < std::min<Index>(lanes<double>, pairs - i); ++lane) {
      static_cast<T*>(angles)[i + lane] = static_cast<T>(results[0][lane]);
      static_cast<T*>(angles)[pairs + i + lane] = static_cast<T>(results[1][lane]);
    }
  });
}

template <class T>
void rotate(const void* input, const void* angles, void* output, Index pairs, bool interleaved) {
  const Tag<T> d;
  const auto* x = static_cast<const T*>(input);
  auto* y = static_cast<T*>(output);
  const auto* cosines = static_cast<const T*>(angles);
  const T* sines = cosines + pairs;
  const auto turn = [&](Index i, const auto& some, Vec<T>& first, Vec<T>& second) OARLOCK_INLINE_LAMBDA {
    const Vec<T> cosine = some.load(cosines + i);
    const Vec<T> sine = some.load(sines + i);
    second = fma(second, cosine, std::exchange(first, fma(first, cosine, hn::Neg(second * sine))) * sine);
  };
  if (!interleaved) {
    return for_each_lanes<T>(pairs, [&](Index i, const auto& some) OARLOCK_INLINE_LAMBDA {
      Vec<T> first = some.load(x + i);
      Vec<T> second = some.load(x + pairs + i);
      turn(i, some, first, second);
      some.store(first, y + i);
      some.store(second, y + pairs + i);
    });
  }
  const auto turn_neighbours = [&](Index i, const auto& some, const T* from, T* to) OARLOCK_INLINE_LAMBDA {
    Vec<T> first;
    Vec<T> second;
    hn::LoadInterleaved2(d, from, first, second);
    turn(i, some, first, second);
    hn::StoreInterleaved2(first, second, d, to);
  };
  Index i = 0;
  for (; i + lanes<T> <= pairs; i += lanes<T>) turn_neighbours(i, AllLanes<T>(), x + 2 * i, y + 2 * i);
  if (i == pairs) return;
  T rest[2 * lanes<T>] = {};
  std::copy_n(x + 2 * i, 2 * (pairs - i), rest);
  turn_neighbours(i, FirstLanes<Tag<T>>(pairs - i), rest, rest);
  std::copy_n(rest, 2 * (pairs - i), y + 2 * i);
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
