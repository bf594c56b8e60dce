#include "linalg/matrix.hpp"

#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "core/context_state.hpp"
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

/// Moves give the same bits on any instruction set, so they need not follow the call's.
const kernels::FactorKernels* kernels_to_move(const Matrix& from, const Matrix& to) {
  const bool fits = from.dtype == to.dtype && to.dtype != DType::c128;
  return fits ? &kernels::factor_kernels(state_of(Context()).isa, to.dtype) : nullptr;
}

/// Calls `visit(parts)` on spans of float or double that cover a matrix with contiguous rows or columns.
template <class Visit>
void for_each_run(const Matrix& matrix, const Visit& visit) {
  const Matrix a = runs_down_columns(matrix) ? matrix : matrix.t();
  const bool is_one_run = a.column_stride == a.rows;
  const auto count =
      static_cast<std::size_t>((is_one_run ? a.rows * a.columns : a.rows) * (is_complex(a.dtype) ? 2 : 1));
  for (Index j = 0; j < (is_one_run ? 1 : a.columns); ++j) {
    if (real_type_of(a.dtype) == DType::f32) {
      visit(std::span(static_cast<float*>(a.at(0, j)), count));
    } else {
      visit(std::span(static_cast<double*>(a.at(0, j)), count));
    }
  }
}

/// x·0 is 0 for a finite x and NaN for any other. Separate sums let the compiler use vectors.
template <class T>
T largest_of(std::span<T> values) {
  using Vector [[gnu::vector_size(16)]] = T;
  constexpr std::size_t width = sizeof(Vector) / sizeof(T), ways = 4;
  Vector zeros[ways] = {}, sizes[ways] = {};
  std::size_t i = 0;
  for (; i + ways * width <= values.size(); i += ways * width) {
#pragma GCC unroll 4
    for (std::size_t way = 0; way < ways; ++way) {
      Vector x;
      std::memcpy(&x, &values[i + way * width], sizeof x);
      zeros[way] += x * 0;
      x = x > -x ? x : -x;
      sizes[way] = x > sizes[way] ? x : sizes[way];
    }
  }
  T zero = 0, largest = 0;
  for (std::size_t k = 0; i > 0 && k < ways * width; ++k) {
    zero += zeros[k / width][k % width];
    largest = std::max<T>(largest, +sizes[k / width][k % width]);
  }
  for (const T x : values.subspan(i)) {
    zero += x * 0;
    largest = std::max(largest, std::abs(x));
  }
  return largest + zero;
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
  if (from.column_stride == 1 && to.row_stride == 1 && to.shorter_side() > 2) {
    if (const auto* kernels = kernels_to_move(from, to))
      return kernels->transpose(strided(from.first(to.rows, to.columns)), strided(to.t()));
  }
  // A transposition goes in bands, so that each line of the source is used up while it is in the cache.
  const Index band = runs_down_columns(from) ? to.rows : 32;
  for (Index i = 0; i < to.rows; i += band) {
    for (Index j = 0; j < to.columns; ++j)
      move(from.at(i, j), from.row_stride, to.at(i, j), to.row_stride, std::min(band, to.rows - i));
  }
}

void copy_triangle(const Matrix& from, bool upper, const Matrix& to) {
  const Index lines = runs_down_columns(to) ? to.columns : to.rows;
  for (Index first = 0; first < lines; first += triangle_band) copy_triangle_band(from, upper, to, first);
}

void copy_triangle_band(const Matrix& from, bool upper, const Matrix& to, Index first) {
  if (to.is_empty()) return;
  if (!runs_down_columns(to)) return copy_triangle_band(from.t(), !upper, to.t(), first);
  const Index width = std::min(triangle_band, to.columns - first);
  const Index top = upper ? 0 : std::min(first, to.rows);
  const Index height = (upper ? std::min(first + width, to.rows) : to.rows) - top;
  copy(from.block(top, first, height, width), to.block(top, first, height, width));
  for (Index j = first; j < first + width; ++j) {
    const Index split = std::min(upper ? j + 1 : j, to.rows);
    fill(upper ? to.block(split, j, to.rows - split, 1) : to.block(0, j, split, 1), 0);
  }
}

void copy_upper_band(const Matrix& from, const Matrix& to, Index first) {
  const Index size = std::min(triangle_band, to.rows - first);
  const auto part = [&](const Matrix& a) {
    return runs_down_columns(from) ? a.block(0, first, first + size, size)
                                   : a.block(first, first, size, to.rows - first);
  };
  copy(part(from), part(to));
}

void gather_columns(const Matrix& from, const std::int32_t* sources, const Matrix& to) {
  const auto* kernels = kernels_to_move(from, to);
  if (kernels != nullptr && from.column_stride == 1 && to.column_stride == 1)
    return kernels->gather_columns(strided(from), sources, strided(to));
  for (Index j = 0; j < to.columns; ++j)
    copy(from.block(0, sources[j], to.rows, 1), to.block(0, j, to.rows, 1));
}

void swap_rows(const Matrix& a, std::span<const std::int32_t> pivots) {
  visit_field(a.dtype, [&]<class T>(std::type_identity<T>) {
    for (Index j = 0; j < a.columns; ++j) {
      T* column = static_cast<T*>(a.at(0, j));
      for (Index i = 0; i < std::ssize(pivots); ++i)
        std::swap(column[i * a.row_stride], column[pivots[i] * a.row_stride]);
    }
  });
}

void fill(const Matrix& a, Number value) {
  if (a.is_empty()) return;
  if (!runs_down_columns(a)) return fill(a.t(), value);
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

double sum_of_squares(const Matrix& a) {
  double sum = 0;
  for (Index j = 0; j < a.columns; ++j) {
    for (Index i = 0; i < a.rows; ++i) sum += std::norm(get(a, i, j));
  }
  return sum;
}

bool has_nan(const Matrix& a) {
  return any_element(a, [](Number x) { return std::isnan(x.real()) || std::isnan(x.imag()); });
}

bool has_zero(const Matrix& a) {
  return any_element(a, [](Number x) { return x == 0.0; });
}

double largest_part(const Matrix& a) {
  double largest = 0;
  for_each_run(a, [&](auto parts) {
    const double found = largest_of(parts);
    if (found > largest || std::isnan(found)) largest = found;
  });
  return largest;
}

bool is_finite(const Matrix& a) { return !std::isnan(largest_part(a)); }

void conjugate(const Matrix& a) {
  if (!is_complex(a.dtype)) return;
  for_each_run(a, [](auto parts) {
    for (std::size_t i = 1; i < parts.size(); i += 2) parts[i] = -parts[i];
  });
}

void scale_by_power_of_two(const Matrix& a, int exponent) {
  if (exponent == 0) return;
  for_each_run(a, [&]<class T>(std::span<T> parts) {
    // The whole factor may be out of range.
    const T first = std::ldexp(T{1}, exponent / 2), second = std::ldexp(T{1}, exponent - exponent / 2);
    for (T& part : parts) part = part * first * second;
  });
}

}  // namespace oarlock::linalg
