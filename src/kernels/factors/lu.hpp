#pragma once

#include "kernels/factors/tile.hpp"
#include "kernels/shuffles.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::factor {

/// Crout's elimination of a thin matrix. Pivots are sought in a transposed copy, where a column is
/// contiguous. A row that has been a pivot is finished in the matrix itself and becomes zeros in the copy, so
/// that no loop needs a mask.
template <class T>
class Panel {
 public:
  HWY_INLINE Panel(const Strided& a, void* buffer)
      : a_(a), height_(round_up(a.rows, chunk)), stride_(height_ + line), copy_(static_cast<T*>(buffer)) {}

  HWY_INLINE void factor(std::int32_t* pivots) {
    const Index steps = HWY_MIN(a_.rows, a_.columns);
    copy_in();
    for (Index j = 0; j < steps; ++j) {
      const Index pivot_row = find_in_column(j, update_column(j));
      pivots[j] = static_cast<std::int32_t>(pivot_row);
      const T pivot = column(j)[pivot_row];
      if (pivot != 0) divide_column(j, pivot);
      finish_row(j, pivot_row);
    }
    copy_out(steps);
  }

 private:
  /// As integers, magnitudes compare alike on every CPU, and NaN is the largest.
  using Integers = hn::RebindToSigned<Tag<T>>;
  using Sizes = hn::Vec<Integers>;

  static constexpr int chunk_vectors = 4;
  static constexpr Index chunk = chunk_vectors * lanes<T>;
  static constexpr Index line = cache_line / sizeof(T);

  HWY_INLINE T* column(Index j) const { return copy_ + j * stride_; }
  HWY_INLINE static Sizes size_of(Vec<T> x) { return hn::BitCast(Integers(), hn::Abs(x)); }

  HWY_INLINE void copy_in() const {
    for (Index i = 0; i < height_; i += lanes<T>) {
      for (Index j = 0; j < a_.columns; j += lanes<T>) {
        Vec<T> square[lanes<T>];
        OARLOCK_UNROLL for (int r = 0; r < lanes<T>; ++r) square[r] =
            i + r < a_.rows ? load(at<T>(a_, i + r, j)) : splat(T{0});
        if (i < a_.rows) transpose_square<T>(square);
        OARLOCK_UNROLL for (int c = 0; c < lanes<T>; ++c) store(square[c], column(j + c) + i);
      }
    }
  }

  HWY_INLINE void copy_out(Index first_row) const {
    if (first_row == a_.rows) return;
    for (Index i = first_row / lanes<T> * lanes<T>; i < a_.rows; i += lanes<T>) {
      for (Index j = 0; j < a_.columns; j += lanes<T>) {
        Vec<T> square[lanes<T>];
        OARLOCK_UNROLL for (int c = 0; c < lanes<T>; ++c) square[c] = load(column(j + c) + i);
        transpose_square<T>(square);
        OARLOCK_UNROLL for (int r = 0; r < lanes<T>; ++r) {
          if (i + r >= first_row && i + r < a_.rows) store(square[r], at<T>(a_, i + r, j));
        }
      }
    }
  }

  /// Returns the largest magnitude, in every lane.
  HWY_INLINE Sizes update_column(Index j) const {
    Sizes largest = hn::Zero(Integers());
    for (Index i = 0; i < height_; i += chunk) {
      Vec<T> sums[chunk_vectors];
      OARLOCK_UNROLL for (int v = 0; v < chunk_vectors; ++v) sums[v] = load(column(j) + i + v * lanes<T>);
      for (Index k = 0; k < j; ++k) {
        const Vec<T> weight = splat(upper_[k][j]);
        OARLOCK_UNROLL for (int v = 0; v < chunk_vectors; ++v) sums[v] =
            hn::NegMulAdd(load(column(k) + i + v * lanes<T>), weight, sums[v]);
      }
      OARLOCK_UNROLL for (int v = 0; v < chunk_vectors; ++v) {
        store(sums[v], column(j) + i + v * lanes<T>);
        largest = hn::Max(largest, size_of(sums[v]));
      }
    }
    return hn::MaxOfLanes(Integers(), largest);
  }

  /// The first row of that size. A row of zeros can have it only if the column is 0, or NaN from an infinity.
  HWY_INLINE Index find_in_column(Index j, Sizes size) const {
    for (Index i = 0;; i += lanes<T>) {
      const Index lane = hn::FindFirstTrue(Integers(), size_of(load(column(j) + i)) == size);
      if (lane >= 0) return i + lane < j || i + lane >= a_.rows ? j : i + lane;
    }
  }

  HWY_INLINE void divide_column(Index j, T pivot) const {
    T* values = column(j);
    if (has_normal_reciprocal(pivot)) [[likely]] {
      const Vec<T> reciprocal = splat(1 / pivot);
      for (Index i = 0; i < a_.rows; i += lanes<T>) store(load(values + i) * reciprocal, values + i);
    } else {
      for (Index i = 0; i < a_.rows; i += lanes<T>) store(load(values + i) / splat(pivot), values + i);
    }
  }

  HWY_INLINE void finish_row(Index j, Index pivot_row) {
    T *top = at<T>(a_, j, 0), *chosen = at<T>(a_, pivot_row, 0);
    for (Index c = j / lanes<T> * lanes<T>; c < a_.columns; c += lanes<T>) {
      Vec<T> sum = load(chosen + c);
      store(load(top + c), chosen + c);
      for (Index k = 0; k < j; ++k)
        sum = hn::NegMulAdd(splat(column(k)[pivot_row]), load(upper_[k] + c), sum);
      store(sum, upper_[j] + c);
      store(sum, top + c);
    }
    for (Index k = 0; k < j; ++k) top[k] = column(k)[pivot_row];
    for (Index k = 0; k < a_.columns; ++k) {
      column(k)[pivot_row] = column(k)[j];
      column(k)[j] = 0;
    }
  }

  const Strided a_;
  const Index height_;
  const Index stride_;
  T* const copy_;
  alignas(cache_line) T upper_[lu_panel_columns][lu_panel_columns];
};

template <class T>
void factor_lu_panel(const Strided& a, std::int32_t* pivots, void* buffer) {
  Panel<T>(a, buffer).factor(pivots);
}

}  // namespace oarlock::kernels::OARLOCK_ISA::factor
HWY_AFTER_NAMESPACE();
