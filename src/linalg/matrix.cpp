#include "linalg/matrix.hpp"

#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "core/convert.hpp"

namespace oarlock::linalg {
namespace {

bool runs_down_columns(const Matrix& a) {
  return a.columns == 1 || (a.rows > 1 && std::abs(a.row_stride) < std::abs(a.column_stride));
}

template <class Test>
bool any_element(const Matrix& a, Test test) {
  for (Index j = 0; j < a.columns; ++j) {
    for (Index i = 0; i < a.rows; ++i) {
      if (test(get(a, i, j))) return true;
    }
  }
  return false;
}

/// x·0 is 0 for a finite x and NaN for any other. Separate sums let the compiler use vectors.
template <class T>
bool are_finite(const T* values, Index count) {
  std::array<T, 64 / sizeof(T)> sums{};
  constexpr Index width = sums.size();
  Index i = 0;
  for (; i + width <= count; i += width) {
#pragma GCC unroll 16
    for (Index j = 0; j < width; ++j) sums[j] += values[i + j] * 0;
  }
  T total = 0;
  for (; i < count; ++i) total += values[i] * 0;
  for (const T sum : sums) total += sum;
  return total == 0;
}

}  // namespace

Number get(const Matrix& a, Index i, Index j) {
  const void* element = a.at(i, j);
  switch (a.dtype) {
    case DType::f32: return *static_cast<const float*>(element);
    case DType::f64: return *static_cast<const double*>(element);
    case DType::c64: return *static_cast<const std::complex<float>*>(element);
    case DType::c128: return *static_cast<const Number*>(element);
    case DType::i64: return static_cast<double>(*static_cast<const Index*>(element));
    default: return *static_cast<const std::int32_t*>(element);
  }
}

void set(const Matrix& a, Index i, Index j, Number value) {
  void* element = a.at(i, j);
  switch (a.dtype) {
    case DType::f32: *static_cast<float*>(element) = static_cast<float>(value.real()); break;
    case DType::f64: *static_cast<double*>(element) = value.real(); break;
    case DType::c64: *static_cast<std::complex<float>*>(element) = std::complex<float>(value); break;
    case DType::c128: *static_cast<Number*>(element) = value; break;
    case DType::i64: *static_cast<Index*>(element) = static_cast<Index>(value.real()); break;
    default: *static_cast<std::int32_t*>(element) = static_cast<std::int32_t>(value.real());
  }
}

void copy(const Matrix& from, const Matrix& to) {
  if (to.is_empty()) return;
  if (!runs_down_columns(to)) return copy(from.t(), to.t());
  const ConvertRun move = converter(from.dtype, to.dtype);
  if (from.row_stride == 1 && to.row_stride == 1 && from.column_stride == to.rows &&
      to.column_stride == to.rows)
    return move(from.data, 1, to.data, 1, to.rows * to.columns);
  // A transposition goes in bands, so that each line of the source is used up while it is in the cache.
  const Index band = runs_down_columns(from) ? to.rows : 32;
  for (Index i = 0; i < to.rows; i += band) {
    for (Index j = 0; j < to.columns; ++j)
      move(from.at(i, j), from.row_stride, to.at(i, j), to.row_stride, std::min(band, to.rows - i));
  }
}

void copy_triangle(const Matrix& from, bool upper, const Matrix& to) {
  if (to.is_empty()) return;
  if (!runs_down_columns(to)) return copy_triangle(from.t(), !upper, to.t());
  const ConvertRun move = converter(to.dtype, to.dtype);
  for (Index j = 0; j < to.columns; ++j) {
    const Index split = std::min(upper ? j + 1 : j, to.rows);
    const Index begin = upper ? 0 : split, count = upper ? split : to.rows - split;
    move(from.at(begin, j), from.row_stride, to.at(begin, j), to.row_stride, count);
    fill(to.block(upper ? split : 0, j, to.rows - count, 1), 0);
  }
}

void fill(const Matrix& a, Number value) {
  if (a.is_empty()) return;
  for (Index j = 0; j < a.columns; ++j) {
    if (value == 0.0 && a.row_stride == 1) {
      std::memset(a.at(0, j), 0, static_cast<std::size_t>(a.rows * bytes_of(a.dtype)));
    } else {
      for (Index i = 0; i < a.rows; ++i) set(a, i, j, value);
    }
  }
}

void fill_with_nan(const Matrix& a) {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  fill(a, a.dtype == DType::i32 ? Number(-1) : Number(nan, nan));
}

void set_identity(const Matrix& a) {
  fill(a, 0);
  fill(a.diagonal(), 1);
}

void conjugate(const Matrix& a) {
  if (!is_complex(a.dtype)) return;
  for (Index j = 0; j < a.columns; ++j) {
    for (Index i = 0; i < a.rows; ++i) set(a, i, j, std::conj(get(a, i, j)));
  }
}

double sum_of_squares(const Matrix& a) {
  double sum = 0;
  for (Index j = 0; j < a.columns; ++j) {
    for (Index i = 0; i < a.rows; ++i) sum += std::norm(get(a, i, j));
  }
  return sum;
}

bool is_finite(const Matrix& a) {
  const bool is_one_run = a.column_stride == a.rows;
  const Index count = (is_one_run ? a.rows * a.columns : a.rows) * (is_complex(a.dtype) ? 2 : 1);
  for (Index j = 0; j < (is_one_run ? 1 : a.columns); ++j) {
    const void* run = a.at(0, j);
    if (!(real_type_of(a.dtype) == DType::f32 ? are_finite(static_cast<const float*>(run), count)
                                              : are_finite(static_cast<const double*>(run), count))) {
      return false;
    }
  }
  return true;
}

bool has_nan(const Matrix& a) {
  return any_element(a, [](Number x) { return std::isnan(x.real()) || std::isnan(x.imag()); });
}

bool has_zero(const Matrix& a) {
  return any_element(a, [](Number x) { return x == 0.0; });
}

}  // namespace oarlock::linalg
