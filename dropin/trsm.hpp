#pragma once

#include <complex>

#include "products.hpp"

namespace oarlock::dropin {

template <class T, class Change>
void for_each_in(const View& matrix, const Change& change) {
  T* first = matrix.data<T>();
  const Index row_stride = matrix.stride(0), column_stride = matrix.stride(1), columns = matrix.shape(1);
  for (Index row = 0; row < matrix.shape(0); ++row) {
    for (Index column = 0; column < columns; ++column)
      change(first[row * row_stride + column * column_stride]);
  }
}

/// Solves a·x = b in place for a lower triangle, by halves, so that most of the work is `gemm`.
template <class T>
void solve_lower(const Factor& a, const View& b, bool has_unit_diagonal) {
  constexpr Index smallest_split = 8;
  const Index order = a.view.shape(0);
  if (order > smallest_split) {
    const Index half = (order / 2 + smallest_split - 1) / smallest_split * smallest_split;
    const View top = b.slice(0, 0, half);
    const View bottom = b.slice(0, half, order);
    const ConstView lower_rows = a.view.slice(0, half, order);
    solve_lower<T>({a.view.slice(0, 0, half).slice(1, 0, half), a.is_conjugated}, top, has_unit_diagonal);
    multiply({lower_rows.slice(1, 0, half), a.is_conjugated}, {top}, bottom, {.alpha = -1, .beta = 1});
    return solve_lower<T>({lower_rows.slice(1, half, order), a.is_conjugated}, bottom, has_unit_diagonal);
  }
  const Index step = b.stride(1), columns = b.shape(1);
  for (Index row = 0; row < order; ++row) {
    T* x = b.data<T>() + row * b.stride(0);
    for (Index earlier = 0; earlier < row; ++earlier) {
      const T factor = a.at<T>(row, earlier);
      const T* solved = b.data<T>() + earlier * b.stride(0);
      for (Index column = 0; column < columns; ++column) x[column * step] -= factor * solved[column * step];
    }
    if (has_unit_diagonal) continue;
    const T diagonal = a.at<T>(row, row);
    for (Index column = 0; column < columns; ++column) x[column * step] /= diagonal;
  }
}

inline View reversed(const View& matrix, int axis) {
  Dims strides = matrix.strides();
  strides[axis] = -strides[axis];
  return {matrix.select(axis, matrix.shape(axis) - 1).data(), matrix.dtype(), matrix.shape(), strides};
}

template <class T>
void trsm(int layout, int side, int uplo, int diagonal, Index m, Index n, T alpha, const Operand& a,
          const Operand& b) {
  enum { upper = 121, lower, non_unit = 131, unit, left = 141, right };
  constexpr DType dtype = dtype_of<T>;
  const Index order = side == left ? m : n;
  const int position = !is_layout(layout)                         ? 0
                       : side != left && side != right            ? 1
                       : uplo != upper && uplo != lower           ? 2
                       : !a.has_valid_trans()                     ? 3
                       : diagonal != non_unit && diagonal != unit ? 4
                       : (layout == CblasRowMajor ? n : m) < 0    ? 5
                       : (layout == CblasRowMajor ? m : n) < 0    ? 6
                       : !a.has_valid_ld(layout, order, order)    ? 9
                       : !b.has_valid_ld(layout, m, n)            ? 11
                                                                  : -1;
  if (position >= 0) return report_bad_argument(dtype, "TRSM", position);
  if (m == 0 || n == 0) return;

  guarded([&] { return b.view(dtype, layout, m, n); },
          [&](View x) {
            if (alpha == T{0}) return for_each_in<T>(x, [](T& value) { value = 0; });
            View triangle = a.view(dtype, layout, order, order);
            // Transposing turns a right side into a left one, and reversing turns an upper triangle into a
            // lower one.
            if (side == right) {
              triangle = triangle.t();
              x = x.t();
            }
            if ((uplo == upper) == ((a.trans == CblasNoTrans) == (side == left))) {
              triangle = reversed(reversed(triangle, 0), 1);
              x = reversed(x, 0);
            }
            // Contiguous rows are quicker, if there is memory for them.
            Tensor copied;
            const bool is_copied = library_does([&] {
              copied = Tensor(dtype, x.shape());
              oarlock::copy(x, copied, context());
            });
            const View rows = is_copied ? copied.view() : x;
            if (alpha != T{1}) for_each_in<T>(rows, [&](T& value) { value *= alpha; });
            solve_lower<T>({triangle, !std::floating_point<T> && a.trans == CblasConjTrans}, rows,
                           diagonal == unit);
            if (!is_copied || library_does([&] { oarlock::copy(rows, x, context()); })) return;
            const T* solved = rows.data<T>();
            for_each_in<T>(x, [&](T& value) { value = *solved++; });
          });
}

}  // namespace oarlock::dropin
