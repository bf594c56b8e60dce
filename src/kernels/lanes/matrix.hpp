#pragma once

#include "kernels/lanes/element.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

/// A row or a column of a `Matrix`.
template <class T>
struct Line {
  Element<T>* data;
  Index size;
  Index step;

  HWY_INLINE Element<T>& operator[](Index i) const { return data[i * step]; }
  HWY_INLINE Line first(Index count) const { return {data, count, step}; }
  HWY_INLINE Line from(Index begin) const { return {data + begin * step, size - begin, step}; }
};

/// A view of a matrix whose elements are vectors: lane l of each belongs to the l-th matrix of the group.
template <class T>
struct Matrix {
  Element<T>* data;
  Index rows;
  Index columns;
  Index row_step;
  Index column_step;

  HWY_INLINE Element<T>& operator()(Index i, Index j) const { return data[i * row_step + j * column_step]; }
  HWY_INLINE Line<T> row(Index i) const { return {data + i * row_step, columns, column_step}; }
  HWY_INLINE Line<T> column(Index j) const { return {data + j * column_step, rows, row_step}; }
  HWY_INLINE Line<T> diagonal() const { return {data, HWY_MIN(rows, columns), row_step + column_step}; }
  HWY_INLINE Matrix t() const { return {data, columns, rows, column_step, row_step}; }
  /// From element (i, j) to the last.
  HWY_INLINE Matrix from(Index i, Index j) const {
    return {&(*this)(i, j), rows - i, columns - j, row_step, column_step};
  }
  HWY_INLINE Matrix upside_down() const {
    return {&(*this)(rows - 1, 0), rows, columns, -row_step, column_step};
  }
  /// Both axes backwards, which makes an upper triangle a lower one.
  HWY_INLINE Matrix reversed() const { return upside_down().t().upside_down().t(); }
};

template <class T>
HWY_INLINE Matrix<T> as_column(Line<T> line) {
  return {line.data, line.size, 1, line.step, 1};
}

template <class T>
HWY_INLINE void fill(Line<T> line, Element<T> value) {
  for (Index i = 0; i < line.size; ++i) line[i] = value;
}

template <class T>
void set_identity(Matrix<T> a) {
  for (Index i = 0; i < a.rows; ++i) fill(a.row(i), all<T>(0));
  fill(a.diagonal(), all<T>(1));
}

template <class T>
HWY_INLINE void conjugate(Line<T> line) {
  for (Index i = 0; is_complex<T> && i < line.size; ++i) line[i] = conj(line[i]);
}

template <class T>
HWY_INLINE void conjugate(Matrix<T> a) {
  for (Index i = 0; is_complex<T> && i < a.rows; ++i) conjugate(a.row(i));
}

/// Makes a matrix Hermitian.
template <class T>
HWY_INLINE void mirror_lower_triangle(Matrix<T> a) {
  for (Index i = 0; i < a.rows; ++i) {
    for (Index j = 0; j < i; ++j) a(j, i) = conj(a(i, j));
    a(i, i) = from_real<T>(real(a(i, i)));
  }
}

template <class T>
HWY_INLINE void swap_where(Mask<T> mask, Line<T> x, Line<T> y) {
  for (Index i = 0; i < x.size; ++i) {
    const Element<T> old_x = x[i], old_y = y[i];
    x[i] = select(mask, old_y, old_x);
    y[i] = select(mask, old_x, old_y);
  }
}

/// Covers [0, count) with calls `body.run<width>(begin)`. Eight sums at once hide the latency of an FMA on
/// two ports, and still fit in sixteen registers.
template <class T, class Body>
HWY_INLINE void in_chunks(Index count, const Body& body) {
  constexpr int widest = is_complex<T> ? 4 : 8;
  Index begin = 0;
  for (; begin + widest <= count; begin += widest) body.template run<widest>(begin);
  switch (count - begin) {
    case 1: return body.template run<1>(begin);
    case 2: return body.template run<2>(begin);
    case 3: return body.template run<3>(begin);
    default: break;
  }
  if constexpr (widest > 4) {
    switch (count - begin) {
      case 4: return body.template run<4>(begin);
      case 5: return body.template run<5>(begin);
      case 6: return body.template run<6>(begin);
      case 7: return body.template run<7>(begin);
      default: break;
    }
  }
}

/// x -= weights·rows, for a row vector of weights.
template <class T>
struct SubtractRows {
  Line<T> x;
  Line<T> weights;
  Matrix<T> rows;

  template <int width>
  HWY_INLINE void run(Index begin) const {
    Element<T> sums[width];
    OARLOCK_UNROLL for (int j = 0; j < width; ++j) sums[j] = x[begin + j];
    for (Index k = 0; k < weights.size; ++k) {
      const Line<T> row = rows.row(k).from(begin);
      OARLOCK_UNROLL for (int j = 0; j < width; ++j) sums[j] = minus_product(sums[j], weights[k], row[j]);
    }
    OARLOCK_UNROLL for (int j = 0; j < width; ++j) x[begin + j] = sums[j];
  }
};

template <class T>
HWY_INLINE void subtract_rows(Line<T> x, Line<T> weights, Matrix<T> rows) {
  if (weights.size > 0) in_chunks<T>(x.size, SubtractRows<T>{x, weights, rows});
}

/// c = a·b
template <class T>
HWY_NOINLINE void multiply(const Matrix<T>& left, const Matrix<T>& right, const Matrix<T>& result) {
  const Matrix<T> a = left, b = right, c = result;
  for (Index i = 0; i < c.rows; ++i) {
    fill(c.row(i), all<T>(0));
    subtract_rows(c.row(i), a.row(i), b);
    for (Index j = 0; j < c.columns; ++j) c(i, j) = all<T>(0) - c(i, j);
  }
}

/// Divides by multiplying. A subnormal divisor is scaled up first, since its reciprocal would overflow.
template <class T>
HWY_INLINE void divide(Line<T> x, Element<T> divisor) {
  if constexpr (is_complex<T>) {
    Reciprocal<T> inverse;
    inverse.set(divisor);
    for (Index i = 0; i < x.size; ++i) x[i] = inverse.times(x[i]);
  } else if (x.size == 1) {
    x[0] = x[0] / divisor;
  } else {
    if (any<T>(hn::Abs(divisor) < splat(smallest_normal<T>))) [[unlikely]] {
      const Vec<T> boost = subnormal_boost<T>(divisor);
      for (Index i = 0; i < x.size; ++i) x[i] = x[i] * boost;
      divisor = divisor * boost;
    }
    const Vec<T> inverse = reciprocal<T>(divisor);
    for (Index i = 0; i < x.size; ++i) x[i] = x[i] * inverse;
  }
}

template <class T>
Mask<T> has_non_finite(Matrix<T> a) {
  Mask<T> found = no_lanes<T>();
  for (Index i = 0; i < a.rows; ++i) {
    for (Index j = 0; j < a.columns; ++j) found = hn::Or(found, hn::Not(is_finite(a(i, j))));
  }
  return found;
}

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
