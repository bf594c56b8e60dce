#pragma once

#include <algorithm>

#include "kernels/formats/halves.hpp"
#include "kernels/product/tile.hpp"
#include "kernels/shuffles.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

template <class T, class From>
class PanelCopier {
  static constexpr int width = lanes<T>;
  static constexpr int panel = panel_columns<T>;

 public:
  static void run(const PanelCopy& copy) {
    const PanelCopier copier(copy);
    if (copy.from_column_stride == sizeof(From) || copy.columns == 1) return copier.copy_rows();
    if (copy.from_row_stride == sizeof(From)) return copier.transpose();
    copier.copy_elements();
  }

 private:
  HWY_INLINE explicit PanelCopier(const PanelCopy& copy) : copy_(copy) {}

  HWY_INLINE const From* source(Index row, Index column) const {
    return static_cast<const From*>(
        advance(copy_.from, row * copy_.from_row_stride + column * copy_.from_column_stride));
  }

  HWY_INLINE T* target(Index row, Index column) const {
    const auto index = static_cast<std::size_t>(column);
    return static_cast<T*>(advance(copy_.to, row * copy_.to_line_stride +
                                                 static_cast<Index>(index / panel) * copy_.to_panel_stride)) +
           index % panel;
  }

  /// A few rows at a time, so that both sides move in runs of several lines.
  HWY_INLINE void copy_rows() const {
    constexpr Index band = 8;
    const Index whole = copy_.columns / width * width;
    const FirstLanes<Tag<T>> last(copy_.columns - whole);
    for (Index first = 0; first < copy_.rows; first += band) {
      const Index end = std::min(first + band, copy_.rows);
      for (Index column = 0; column < whole; column += width) {
        for (Index row = first; row < end; ++row) store(load_as<T>(source(row, column)), target(row, column));
      }
      for (Index row = first; whole < copy_.columns && row < end; ++row) {
        last.store(load_first_as<T>(source(row, whole), copy_.columns - whole), target(row, whole));
      }
    }
  }

  HWY_INLINE void transpose() const {
    for (Index column = 0; column < copy_.columns; column += width) {
      const Index columns = std::min<Index>(copy_.columns - column, width);
      Index row = 0;
      for (; columns == width && row + width <= copy_.rows; row += width) transpose_whole(row, column);
      for (; row < copy_.rows; row += width)
        transpose_part(row, column, std::min<Index>(copy_.rows - row, width), columns);
    }
  }

  HWY_INLINE void transpose_whole(Index row, Index column) const {
    Vec<T> square[width];
    Cursors<1> from(source(row, column), 0);
    OARLOCK_UNROLL
    for (int i = 0; i < width; ++i, from.move(copy_.from_column_stride)) {
      square[i] = load_as<T>(from.template at<From>(0));
      // A CPU's own prefetcher loses track of so many streams.
      prefetch_to_l2(advance(from.template at<From>(0), width * copy_.from_column_stride));
    }
    transpose_square<T>(square);
    Cursors<1> to(target(row, column), 0);
    OARLOCK_UNROLL
    for (int i = 0; i < width; ++i, to.move(copy_.to_line_stride))
      store(square[i], const_cast<T*>(to.template at<T>(0)));
  }

  HWY_NOINLINE void transpose_part(Index row, Index column, Index rows, Index columns) const {
    Vec<T> square[width];
    OARLOCK_UNROLL
    for (int i = 0; i < width; ++i)
      square[i] = i < columns ? load_first_as<T>(source(row, column + i), rows) : hn::Zero(Tag<T>());
    transpose_square<T>(square);
    const FirstLanes<Tag<T>> some(columns);
    OARLOCK_UNROLL
    for (int i = 0; i < width; ++i) {
      if (i < rows) some.store(square[i], target(row + i, column));
    }
  }

  HWY_INLINE void copy_elements() const {
    const Index stride = copy_.from_column_stride;
    for (Index row = 0; row < copy_.rows; ++row) {
      for (Index column = 0; column < copy_.columns; column += width) {
        const Index count = std::min<Index>(copy_.columns - column, width);
        const From* from = source(row, column);
        const auto gather = [&](From* to) OARLOCK_INLINE_LAMBDA {
#pragma GCC unroll 4
          for (Index i = 0; i < count; ++i) to[i] = *static_cast<const From*>(advance(from, i * stride));
        };
        if constexpr (std::same_as<From, T>) {
          gather(target(row, column));
        } else {
          From halves[width] = {};
          gather(halves);
          FirstLanes<Tag<T>>(count).store(load_as<T>(halves), target(row, column));
        }
      }
    }
  }

  PanelCopy copy_;
};

template <class T>
void copy_to_panels(const PanelCopy& copy) {
  if constexpr (std::same_as<T, float>) {
    if (copy.from_dtype == DType::bf16) return PanelCopier<T, BFloat16>::run(copy);
    if (copy.from_dtype == DType::f16) return PanelCopier<T, Float16>::run(copy);
  }
  PanelCopier<T, T>::run(copy);
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
