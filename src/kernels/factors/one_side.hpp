#pragma once

#include "kernels/factors/tile.hpp"

// A triangular solve with one right-hand side reads each element once, so it streams the matrix as it lies.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::factor {

inline constexpr int streams = 8;

/// y -= a·x, for up to `streams` contiguous rows.
template <class T>
HWY_INLINE void subtract_dots(const Strided& a, const T* x, T* y) {
  const T* rows[streams];
  Vec<T> sums[streams];
  OARLOCK_UNROLL for (int r = 0; r < streams; ++r) {
    rows[r] = at<T>(a, HWY_MIN(r, a.rows - 1), 0);
    sums[r] = splat(T{0});
  }
  Index j = 0;
  for (; j + lanes<T> <= a.columns; j += lanes<T>) {
    const Vec<T> known = load(x + j);
    OARLOCK_UNROLL for (int r = 0; r < streams; ++r) sums[r] = hn::MulAdd(load(rows[r] + j), known, sums[r]);
  }
  if (j < a.columns) {
    const FirstLanes<Tag<T>> tail(a.columns - j);
    const Vec<T> known = tail.load(x + j);
    OARLOCK_UNROLL for (int r = 0; r < streams; ++r) sums[r] =
        hn::MulAdd(tail.load(rows[r] + j), known, sums[r]);
  }
  OARLOCK_UNROLL for (int r = 0; r < streams; ++r) {
    if (r < a.rows) y[r] -= hn::GetLane(hn::SumOfLanes(Tag<T>(), sums[r]));
  }
}

/// y -= a·x, for `streams` contiguous columns.
template <class T>
HWY_INLINE void subtract_columns(const Strided& a, const T* x, T* y) {
  const T* columns[streams];
  Vec<T> known[streams];
  OARLOCK_UNROLL for (int c = 0; c < streams; ++c) {
    columns[c] = at<T>(a, 0, c);
    known[c] = splat(x[c]);
  }
  const Index rows = a.rows;
  Index i = 0;
  for (; i + lanes<T> <= rows; i += lanes<T>) {
    Vec<T> sum = load(y + i);
    OARLOCK_UNROLL for (int c = 0; c < streams; ++c) sum = hn::NegMulAdd(load(columns[c] + i), known[c], sum);
    store(sum, y + i);
  }
  if (i < rows) {
    const FirstLanes<Tag<T>> tail(rows - i);
    Vec<T> sum = tail.load(y + i);
    OARLOCK_UNROLL for (int c = 0; c < streams; ++c) sum =
        hn::NegMulAdd(tail.load(columns[c] + i), known[c], sum);
    tail.store(sum, y + i);
  }
}

template <class T>
HWY_INLINE void substitute_corner(const Strided& a, bool upper, bool unit_diagonal, T* x) {
  const Index first = upper ? a.rows - 1 : 0, step = upper ? -1 : 1;
  for (Index done = 0, i = first; done < a.rows; ++done, i += step) {
    T sum = x[i];
    for (Index k = first; k != i; k += step) sum -= *at<T>(a, i, k) * x[k];
    x[i] = unit_diagonal ? sum : sum / *at<T>(a, i, i);
  }
}

template <class T>
void substitute_vector(const Strided& a, bool upper, bool unit_diagonal, void* vector) {
  T* x = static_cast<T*>(vector);
  const bool by_rows = a.column_stride == 1;
  for (Index done = 0; done < a.rows; done += streams) {
    const Index size = HWY_MIN(streams, a.rows - done), waiting = a.rows - done - size;
    const Index first = upper ? waiting : done;
    const Index first_done = upper ? first + size : 0, first_waiting = upper ? 0 : first + size;
    if (by_rows && done > 0)
      subtract_dots(block<T>(a, first, first_done, size, done), x + first_done, x + first);
    substitute_corner(block<T>(a, first, first, size, size), upper, unit_diagonal, x + first);
    if (!by_rows && waiting > 0)
      subtract_columns(block<T>(a, first_waiting, first, waiting, size), x + first, x + first_waiting);
  }
}

}  // namespace oarlock::kernels::OARLOCK_ISA::factor
HWY_AFTER_NAMESPACE();
