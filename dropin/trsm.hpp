#pragma once

#include <complex>

#include "products.hpp"

namespace oarlock::dropin {

/// Solves a·x = b in place for a lower triangle and a contiguous b, by halves, so that most of the work is
/// `gemm`.
template <class T>
void solve_lower(const ConstView& a, const View& b, bool has_unit_diagonal) {
  constexpr Index smallest_split = 8;
  const Index order = a.shape(0);
  if (order > smallest_split) {
    const Index half = (order / 2 + smallest_split - 1) / smallest_split * smallest_split;
    const View top = b.slice(0, 0, half);
    const View bottom = b.slice(0, half, order);
    const ConstView lower_rows = a.slice(0, half, order);
    solve_lower<T>(a.slice(0, 0, half).slice(1, 0, half), top, has_unit_diagonal);
    oarlock::gemm(lower_rows.slice(1, 0, half), top, bottom, {.alpha = -1, .beta = 1}, context());
    return solve_lower<T>(lower_rows.slice(1, half, order), bottom, has_unit_diagonal);
  }
  const T* triangle = a.data<T>();
  const Index columns = b.shape(1);
  for (Index row = 0; row < order; ++row) {
    T* x = b.data<T>() + row * columns;
    for (Index earlier = 0; earlier < row; ++earlier) {
      const T factor = triangle[row * a.stride(0) + earlier * a.stride(1)];
      const T* solved = b.data<T>() + earlier * columns;
      for (Index column = 0; column < columns; ++column) x[column] -= factor * solved[column];
    }
    if (has_unit_diagonal) continue;
    const T diagonal = triangle[row * (a.stride(0) + a.stride(1))];
    for (Index column = 0; column < columns; ++column) x[column] /= diagonal;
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
            if (alpha == T{0}) return fill(0, x, context());
            View triangle = a.view(dtype, layout, order, order);
            Tensor conjugate = a.trans == CblasConjTrans ? conjugate_of(triangle) : Tensor();
            if (conjugate.view()) triangle = conjugate.view();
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
            Tensor rows(dtype, x.shape());
            oarlock::copy(x, rows, context());
            if (alpha != T{1})
              std::for_each_n(rows.data<T>(), rows.size(), [&](T& value) { value *= alpha; });
            solve_lower<T>(triangle, rows, diagonal == unit);
            oarlock::copy(rows, x, context());
          });
}

}  // namespace oarlock::dropin
