#pragma once

#include "kernels/factors/tile.hpp"
#include "kernels/shuffles.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::factor {

template <class T>
void swap_rows(const Strided& a, const std::int32_t* pivots, Index count) {
  const Index columns = a.columns;
  for (Index i = 0; i < count; ++i) {
    T *top = at<T>(a, i, 0), *other = at<T>(a, pivots[i], 0);
    if (top == other) continue;
    for (Index j = 0; j < columns; j += lanes<T>) {
      const Vec<T> kept = load(top + j);
      store(load(other + j), top + j);
      store(kept, other + j);
    }
  }
}

/// Of up to a square of vectors.
template <class T, bool is_whole>
HWY_INLINE void transpose_block(const Strided& from, const Strided& to) {
  const FirstLanes<Tag<T>> width(from.columns), height(from.rows);
  Vec<T> square[lanes<T>];
  OARLOCK_UNROLL for (int r = 0; r < lanes<T>; ++r) square[r] =
      is_whole ? load(at<T>(from, r, 0)) : width.load(at<T>(from, HWY_MIN(r, from.rows - 1), 0));
  transpose_square<T>(square);
  OARLOCK_UNROLL for (int c = 0; c < lanes<T>; ++c) {
    if (is_whole) {
      store(square[c], at<T>(to, c, 0));
    } else if (c < from.columns) {
      height.store(square[c], at<T>(to, c, 0));
    }
  }
}

template <class T>
void transpose(const Strided& source, const Strided& target) {
  // In bands, so that the lines and pages of both matrices are used up while they are at hand.
  constexpr Index band = 32;
  const Strided from = source, to = target;
  const bool is_large = HWY_MAX(from.row_stride, to.row_stride) * Index{sizeof(T)} > 1500;
  for (Index first = 0; first < from.columns; first += band) {
    // What comes next is further down this band or, in a flat matrix, the next band.
    const Index down = from.rows > band ? band : 0, across = band - down;
    for (Index i = 0; i < from.rows; i += lanes<T>) {
      for (Index j = first; j < HWY_MIN(first + band, from.columns); j += lanes<T>) {
        const Index rows = HWY_MIN(lanes<T>, from.rows - i), columns = HWY_MIN(lanes<T>, from.columns - j);
        // The hardware does not follow so many rows at once.
        for (Index k = 0; is_large && k < lanes<T>; ++k) {
          prefetch_to_l2(at<T>(from, i + down + k, j + across));
          prefetch_to_l2(at<T>(to, j + across + k, i + down));
        }
        const Strided in = block<T>(from, i, j, rows, columns), out = block<T>(to, j, i, columns, rows);
        rows + columns == 2 * lanes<T> ? transpose_block<T, true>(in, out)
                                       : transpose_block<T, false>(in, out);
      }
    }
  }
}

template <class T>
void gather_columns(const Strided& from, const std::int32_t* sources, const Strided& to) {
  const Index columns = to.columns;
  for (Index i = 0; i < to.rows; ++i) {
    const T* row = at<T>(from, i, 0);
    T* result = at<T>(to, i, 0);
    Index j = 0;
#if HWY_TARGET == HWY_AVX3
    for (; j + lanes<T> <= columns; j += lanes<T>) {
      const auto indices = hn::LoadU(hn::Rebind<std::int32_t, Tag<T>>(), sources + j);
      if constexpr (sizeof(T) == 4) {
        store(hn::GatherIndex(Tag<T>(), row, indices), result + j);
      } else {
        store(hn::GatherIndex(Tag<T>(), row, hn::PromoteTo(Tag<std::int64_t>(), indices)), result + j);
      }
    }
#endif
    for (; j < columns; ++j) std::memcpy(result + j, row + sources[j], sizeof(T));
  }
}

}  // namespace oarlock::kernels::OARLOCK_ISA::factor
HWY_AFTER_NAMESPACE();
