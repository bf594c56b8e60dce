#pragma once

#include <algorithm>
#include <complex>

#include "core/dtypes.hpp"

namespace oarlock::linalg {

constexpr DType real_type_of(DType dtype) {
  return dtype == DType::c64 ? DType::f32 : dtype == DType::c128 ? DType::f64 : dtype;
}
constexpr DType complex_type_of(DType dtype) {
  return real_type_of(dtype) == DType::f32 ? DType::c64 : DType::c128;
}

/// One matrix of floating-point numbers or of integers, with its type erased.
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::f32;
  Index rows = 0;
  Index columns = 0;
  Index row_stride = 0;
  Index column_stride = 0;

  bool is_empty() const { return rows == 0 || columns == 0; }
  Index shorter_side() const { return std::min(rows, columns); }
  Index longer_side() const { return std::max(rows, columns); }
  void* at(Index i, Index j) const {
    return advance(data, (i * row_stride + j * column_stride) * bytes_of(dtype));
  }
  Matrix t() const { return {data, dtype, columns, rows, column_stride, row_stride}; }
  Matrix block(Index i, Index j, Index height, Index width) const {
    return {at(i, j), dtype, height, width, row_stride, column_stride};
  }
  Matrix first(Index height, Index width) const {
    return {data, dtype, height, width, row_stride, column_stride};
  }
  Matrix diagonal() const { return {data, dtype, shorter_side(), 1, row_stride + column_stride, 0}; }
};

// The rest is for matrices in the CPU's memory.

using Number = std::complex<double>;

Number get(const Matrix& a, Index i, Index j = 0);
void set(const Matrix& a, Index i, Index j, Number value);

/// Fills `to` from the leading block of `from`, converting the type if need be.
void copy(const Matrix& from, const Matrix& to);
/// Copies the elements on and above the diagonal, or on and below it, and zeroes the others.
void copy_triangle(const Matrix& from, bool upper, const Matrix& to);
void fill(const Matrix& a, Number value);
/// NaN, or -1 in integers.
void fill_with_nan(const Matrix& a);
void set_identity(const Matrix& a);
void conjugate(const Matrix& a);
double sum_of_squares(const Matrix& a);

/// For a matrix whose columns are contiguous.
bool is_finite(const Matrix& a);
bool has_nan(const Matrix& a);
bool has_zero(const Matrix& a);

}  // namespace oarlock::linalg
