#pragma once

#include <limits>

#include "kernels/factor_kernels.hpp"
#include "kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::factor {

template <class T>
HWY_INLINE T* at(const Strided& a, Index i, Index j) {
  return static_cast<T*>(a.data) + i * a.row_stride + j * a.column_stride;
}

template <class T>
HWY_INLINE Strided block(const Strided& a, Index i, Index j, Index rows, Index columns) {
  return {at<T>(a, i, j), rows, columns, a.row_stride, a.column_stride};
}

HWY_INLINE Strided transposed(const Strided& a) {
  return {a.data, a.columns, a.rows, a.column_stride, a.row_stride};
}

/// Whether multiplying by its reciprocal is as good as dividing by it.
template <class T>
HWY_INLINE bool has_normal_reciprocal(T x) {
  return std::abs(x) >= std::numeric_limits<T>::min() && std::abs(x) <= 1 / std::numeric_limits<T>::min();
}

inline constexpr int tile_rows = 4;
/// With a row of the right operand and a broadcast, 4 × 3 sums fill 16 registers.
inline constexpr int tile_vectors = vector_registers == 16 ? 3 : 4;

/// Part of a padded matrix, in registers. Unlike a product's tile it starts from the matrix and not from 0,
/// so that a triangle can be solved on the way back.
template <class T, int Rows, int Vectors>
class Tile {
 public:
  HWY_INLINE Tile(const Strided& c, Index row, Index column)
      : home_(at<T>(c, row, column)), stride_(c.row_stride) {
    OARLOCK_UNROLL for (int r = 0; r < Rows; ++r) {
      OARLOCK_UNROLL for (int v = 0; v < Vectors; ++v) sums_[r][v] = load(home_ + r * stride_ + v * lanes<T>);
    }
  }

  /// Subtracts the product of a's rows from `row` on and b's columns from `column` on.
  HWY_INLINE void subtract(const Strided& a, Index row, const Strided& b, Index column, Index depth) {
    const T *left = at<T>(a, row, 0), *right = at<T>(b, 0, column);
    const Index left_row = a.row_stride, left_step = a.column_stride, right_step = b.row_stride;
    for (; depth > 0; --depth, left += left_step, right += right_step) {
      Vec<T> line[Vectors];
      OARLOCK_UNROLL for (int v = 0; v < Vectors; ++v) {
        line[v] = load(right + v * lanes<T>);
        keep_in_register(line[v]);
      }
      OARLOCK_UNROLL for (int r = 0; r < Rows; ++r) subtract_from_row(r, left[r * left_row], line);
    }
  }

  /// Solves with the triangle on the diagonal of `lower` that begins at `row`.
  HWY_INLINE void substitute(const Strided& lower, Index row, bool unit_diagonal) {
    OARLOCK_UNROLL for (int k = 0; k < Rows; ++k) {
      if (!unit_diagonal) divide_row(k, *at<T>(lower, row + k, row + k));
      OARLOCK_UNROLL for (int r = k + 1; r < Rows; ++r)
          subtract_from_row(r, *at<T>(lower, row + r, row + k), sums_[k]);
    }
  }

  HWY_INLINE void write() const {
    OARLOCK_UNROLL for (int r = 0; r < Rows; ++r) {
      OARLOCK_UNROLL for (int v = 0; v < Vectors; ++v) store(sums_[r][v], home_ + r * stride_ + v * lanes<T>);
    }
  }

 private:
  HWY_INLINE void subtract_from_row(int r, T weight, const Vec<T> (&line)[Vectors]) {
    const Vec<T> weights = splat(weight);
    OARLOCK_UNROLL for (int v = 0; v < Vectors; ++v) sums_[r][v] =
        hn::NegMulAdd(weights, line[v], sums_[r][v]);
  }

  HWY_INLINE void divide_row(int r, T divisor) {
    if (has_normal_reciprocal(divisor)) [[likely]] {
      const Vec<T> reciprocal = splat(1 / divisor);
      OARLOCK_UNROLL for (int v = 0; v < Vectors; ++v) sums_[r][v] = sums_[r][v] * reciprocal;
    } else {
      OARLOCK_UNROLL for (int v = 0; v < Vectors; ++v) sums_[r][v] = sums_[r][v] / splat(divisor);
    }
  }

  T* home_;
  Index stride_;
  Vec<T> sums_[Rows][Vectors];
};

template <int Vectors, class Body>
HWY_INLINE void down_strip(Index rows, Index column, const Body& body) {
  Index row = 0;
  for (; row + tile_rows <= rows; row += tile_rows) body.template run<tile_rows, Vectors>(row, column);
  for (; row < rows; ++row) body.template run<1, Vectors>(row, column);
}

/// Covers a padded matrix with calls `body.run<Rows, Vectors>(row, column)`, down one strip after another.
template <class T, class Body>
HWY_INLINE void for_each_tile(const Strided& c, const Body& body) {
  Index column = 0;
  for (Index left = ceil_div(c.columns, lanes<T>); left > 0;) {
    // Three and two, rather than four and one, whose few sums would wait for each other.
    const Index vectors = left == tile_vectors + 1 ? tile_vectors - 1 : HWY_MIN(left, tile_vectors);
    switch (vectors) {
      case 1: down_strip<1>(c.rows, column, body); break;
      case 2: down_strip<2>(c.rows, column, body); break;
      case 3: down_strip<3>(c.rows, column, body); break;
      default: down_strip<tile_vectors>(c.rows, column, body);
    }
    column += vectors * lanes<T>;
    left -= vectors;
  }
}

template <class T>
struct Subtraction {
  Strided a, b, c;

  template <int Rows, int Vectors>
  HWY_INLINE void run(Index row, Index column) const {
    Tile<T, Rows, Vectors> tile(c, row, column);
    tile.subtract(a, row, b, column, a.columns);
    tile.write();
  }
};

template <class T>
HWY_NOINLINE void subtract_product(const Strided& a, const Strided& b, const Strided& c) {
  for_each_tile<T>(c, Subtraction<T>{a, b, c});
}

template <class T>
struct Substitution {
  Strided lower, x;
  bool unit_diagonal;

  template <int Rows, int Vectors>
  HWY_INLINE void run(Index row, Index column) const {
    Tile<T, Rows, Vectors> tile(x, row, column);
    tile.subtract(lower, row, x, column, row);
    tile.substitute(lower, row, unit_diagonal);
    tile.write();
  }
};

template <class T>
HWY_NOINLINE void substitute(const Strided& lower, bool unit_diagonal, const Strided& x) {
  for_each_tile<T>(x, Substitution<T>{lower, x, unit_diagonal});
}

}  // namespace oarlock::kernels::OARLOCK_ISA::factor
HWY_AFTER_NAMESPACE();
