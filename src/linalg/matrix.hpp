#pragma once

#include <algorithm>
#include <complex>
#include <span>

#include "core/dtypes.hpp"
#include "kernels/factor_kernels.hpp"

namespace oarlock::linalg {

constexpr DType real_type_of(DType dtype) {
  return dtype == DType::c64 ? DType::f32 : dtype == DType::c128 ? DType::f64 : dtype;
}
constexpr DType complex_type_of(DType dtype) {
  return real_type_of(dtype) == DType::f32 ? DType::c64 : DType::c128;
}

constexpr double epsilon_of(DType dtype) { return real_type_of(dtype) == DType::f32 ? 0x1p-23 : 0x1p-52; }

/// Calls `visitor(std::type_identity<T>{})` with the C++ type of f32, f64, c64 or c128.
template <class Visitor>
decltype(auto) visit_field(DType dtype, const Visitor& visitor) {
  if (dtype == DType::f32) return visitor(std::type_identity<float>{});
  if (dtype == DType::f64) return visitor(std::type_identity<double>{});
  if (dtype == DType::c64) return visitor(std::type_identity<std::complex<float>>{});
  return visitor(std::type_identity<std::complex<double>>{});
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
  Matrix upside_down() const { return {at(rows - 1, 0), dtype, rows, columns, -row_stride, column_stride}; }
  /// Both axes backwards, which makes an upper triangle a lower one.
  Matrix reversed() const { return upside_down().t().upside_down().t(); }
};

inline kernels::Strided strided(const Matrix& a) {
  return {a.data, a.rows, a.columns, a.row_stride, a.column_stride};
}

// The rest is for matrices in the CPU's memory.

using Number = std::complex<double>;

Number get(const Matrix& a, Index i, Index j = 0);
void set(const Matrix& a, Index i, Index j, Number value);

/// Fills `to` from the leading block of `from`, converting the type if need be.
void copy(const Matrix& from, const Matrix& to);
/// Copies the elements on and above the diagonal, or on and below it, and zeroes the others.
void copy_triangle(const Matrix& from, bool upper, const Matrix& to);
/// These copy a band of a triangle, `triangle_band` wide from `first` on, so that threads can share the
/// whole.
inline constexpr Index triangle_band = 32;
void copy_triangle_band(const Matrix& from, bool upper, const Matrix& to, Index first);
/// Of a square matrix. The blocks on the diagonal are copied whole, and nothing is zeroed.
void copy_upper_band(const Matrix& from, const Matrix& to, Index first);
/// Column j of `to` is column sources[j] of `from`.
void gather_columns(const Matrix& from, const std::int32_t* sources, const Matrix& to);
/// Swaps row i with row pivots[i], for each i in turn.
void swap_rows(const Matrix& a, std::span<const std::int32_t> pivots);
void fill(const Matrix& a, Number value);
/// NaN, or -1 in integers.
void fill_with_nan(const Matrix& a);
void set_identity(const Matrix& a);
double sum_of_squares(const Matrix& a);

bool has_nan(const Matrix& a);
bool has_zero(const Matrix& a);

// These take a matrix whose rows or columns are contiguous.

/// The largest magnitude of a real or imaginary part, or NaN if any is not finite.
double largest_part(const Matrix& a);
bool is_finite(const Matrix& a);
void conjugate(const Matrix& a);
void scale_by_power_of_two(const Matrix& a, int exponent);

}  // namespace oarlock::linalg
