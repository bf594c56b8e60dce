#pragma once

#include "kernels/factors/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::factor {

/// `rows` of a square matrix, from the vector that holds the diagonal of the first.
template <class T>
HWY_INLINE Strided from_diagonal(const Strided& c, Index row, Index rows) {
  const Index column = row / lanes<T> * lanes<T>;
  return block<T>(c, row, column, rows, c.columns - column);
}

template <class T>
HWY_INLINE void subtract_gram_from_rows(const Strided& a, const Strided& c, Index row, Index rows) {
  const Strided band = from_diagonal<T>(c, row, rows);
  subtract_product<T>(transposed(block<T>(a, 0, row, a.rows, rows)),
                      block<T>(a, 0, c.columns - band.columns, a.rows, band.columns), band);
}

template <class T>
void subtract_gram(const Strided& a, const Strided& c) {
  // Strip by strip, as each stays in the L1 cache: first what is above its corner, then the corner in bands.
  constexpr Index strip = tile_vectors * lanes<T>, band = HWY_MAX(lanes<T>, tile_rows);
  for (Index column = 0; column < c.columns; column += strip) {
    const Index width = HWY_MIN(strip, c.columns - column);
    const Strided right = block<T>(a, 0, column, a.rows, width),
                  corner = block<T>(c, column, column, width, width);
    subtract_product<T>(transposed(block<T>(a, 0, 0, a.rows, column)), right,
                        block<T>(c, 0, column, column, width));
    for (Index row = 0; row < width; row += band)
      subtract_gram_from_rows<T>(right, corner, row, HWY_MIN(band, width - row));
  }
}

/// The transposed factor of up to `tile_rows` on the diagonal.
template <class T>
HWY_INLINE bool factor_corner(const Strided& corner, T (&lower)[tile_rows][tile_rows]) {
  OARLOCK_UNROLL for (int i = 0; i < tile_rows; ++i) {
    OARLOCK_UNROLL for (int j = 0; j <= i; ++j) lower[i][j] =
        i < corner.rows ? *at<T>(corner, j, i) : T(i == j);
  }
  OARLOCK_UNROLL for (int k = 0; k < tile_rows; ++k) {
    const T pivot = lower[k][k];
    if (!(pivot > 0 && pivot <= std::numeric_limits<T>::max())) return false;
    lower[k][k] = std::sqrt(pivot);
    OARLOCK_UNROLL for (int i = k + 1; i < tile_rows; ++i) {
      lower[i][k] /= lower[k][k];
      OARLOCK_UNROLL for (int j = k + 1; j <= i; ++j) lower[i][j] -= lower[i][k] * lower[j][k];
    }
  }
  return true;
}

template <class T>
bool factor_cholesky(const Strided& a) {
  for (Index row = 0; row < a.rows; row += tile_rows) {
    const Index rows = HWY_MIN(tile_rows, a.rows - row);
    if (row > 0) subtract_gram_from_rows<T>(block<T>(a, 0, 0, row, a.columns), a, row, rows);
    T lower[tile_rows][tile_rows];
    if (!factor_corner(block<T>(a, row, row, rows, rows), lower)) return false;
    substitute<T>({lower, rows, rows, tile_rows, 1}, false, from_diagonal<T>(a, row, rows));
    for (Index k = 0; k < rows; ++k) *at<T>(a, row + k, row + k) = lower[k][k];
  }
  return true;
}

}  // namespace oarlock::kernels::OARLOCK_ISA::factor
HWY_AFTER_NAMESPACE();
