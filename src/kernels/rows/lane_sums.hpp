#pragma once

#include <algorithm>
#include <limits>

#include "kernels/simd.hpp"

// Sums and maxima of rows that have the same bits on every instruction set.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Element i of a row is added to lane i % 16, and the lanes are added by halves.
inline constexpr int fixed_lanes = 16;

template <class D>
HWY_INLINE hn::TFromD<D> add_by_halves(D /*d*/, hn::Vec<D> sums) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(sums);
  } else {
    const hn::Half<D> half;
    return add_by_halves(half, LowerHalf(half, sums) + UpperHalf(half, sums));
  }
}

template <class T>
class LaneSums {
  static constexpr int count = fixed_lanes / lanes<T>;

 public:
  HWY_INLINE LaneSums() {
    OARLOCK_UNROLL
    for (Vec<T>& sum : sums_) sum = splat(T{0});
  }
  HWY_INLINE explicit LaneSums(const T* from) {
    OARLOCK_UNROLL
    for (int v = 0; v < count; ++v) sums_[v] = load(from + v * lanes<T>);
  }

  /// Adds `term(index)` for each vector of the 16 elements from `first`.
  template <class Term>
  HWY_INLINE void add(Index first, const Term& term) {
    OARLOCK_UNROLL
    for (int v = 0; v < count; ++v) sums_[v] = sums_[v] + term(first + v * lanes<T>);
  }

  HWY_INLINE void write(T* to) const {
    OARLOCK_UNROLL
    for (int v = 0; v < count; ++v) store(sums_[v], to + v * lanes<T>);
  }

  HWY_INLINE T total() {
    OARLOCK_UNROLL
    for (int half = count / 2; half > 0; half /= 2) {
      OARLOCK_UNROLL
      for (int v = 0; v < half; ++v) sums_[v] = sums_[v] + sums_[v + half];
    }
    return add_by_halves(Tag<T>(), sums_[0]);
  }

 private:
  Vec<T> sums_[count];
};

/// Calls `use(index, lanes)` on each vector of a row, where `lanes` loads and stores those that are inside
/// it.
template <class T, class Use>
HWY_INLINE void for_each_lanes(Index count, const Use& use) {
  Index i = 0;
  for (; i + lanes<T> <= count; i += lanes<T>) use(i, AllLanes<T>());
  if (i < count) use(i, FirstLanes<Tag<T>>(count - i));
}

/// The sum of `term(index, lanes)` over a row. Stretches of it are added in f64, so a long row stays
/// accurate.
template <class T, class Term>
HWY_INLINE double sum_of(Index count, const Term& term) {
  constexpr Index stretch = 2048;
  double total = 0;
  for (Index i = 0; i < count;) {
    LaneSums<T> sums;
    const Index end = std::min(i + stretch, count);
    for (; i + fixed_lanes <= end; i += fixed_lanes)
      sums.add(i, [&](Index at) OARLOCK_INLINE_LAMBDA { return term(at, AllLanes<T>()); });
    if (i < end) {
      sums.add(std::exchange(i, end), [&](Index at) OARLOCK_INLINE_LAMBDA {
        if (at >= end) return splat(T{0});
        const Index inside = std::min<Index>(end - at, lanes<T>);
        return hn::IfThenElseZero(hn::FirstN(Tag<T>(), static_cast<std::size_t>(inside)),
                                  term(at, FirstLanes<Tag<T>>(inside)));
      });
    }
    total += sums.total();
  }
  return total;
}

/// The largest of `value(elements)` over a row that is not empty, or NaN if any is.
template <class T, class Value>
HWY_INLINE T largest_of(const T* row, Index count, const Value& value) {
  const Tag<T> d;
  const Vec<T> first = value(splat(row[0]));
  Vec<T> largest[2] = {first, first};
  auto has_nan = hn::IsNaN(first);
  Index i = 0;
  for (; i + 2 * lanes<T> <= count; i += 2 * lanes<T>) {
    const Vec<T> low = value(load(row + i));
    const Vec<T> high = value(load(row + i + lanes<T>));
    largest[0] = hn::Max(largest[0], low);
    largest[1] = hn::Max(largest[1], high);
    has_nan = hn::Or(has_nan, hn::Or(hn::IsNaN(low), hn::IsNaN(high)));
  }
  for (; i < count; i += lanes<T>) {
    const Index inside = std::min<Index>(count - i, lanes<T>);
    const Vec<T> rest = hn::IfThenElse(hn::FirstN(d, static_cast<std::size_t>(inside)),
                                       value(FirstLanes<Tag<T>>(inside).load(row + i)), first);
    largest[0] = hn::Max(largest[0], rest);
    has_nan = hn::Or(has_nan, hn::IsNaN(rest));
  }
  if (!hn::AllFalse(d, has_nan)) return std::numeric_limits<T>::quiet_NaN();
  // CPUs disagree on which zero is the larger.
  return hn::GetLane(hn::MaxOfLanes(d, hn::Max(largest[0], largest[1]))) + T{0};
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
