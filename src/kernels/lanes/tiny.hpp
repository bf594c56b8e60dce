#pragma once

#include "kernels/lanes/cholesky.hpp"

// Up to order 4, loops cost more than arithmetic. These kernels know their order and unroll completely.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

template <class T, int rows, int columns>
struct Tiny {
  HWY_INLINE Vec<T>& operator()(int i, int j) { return elements[i * columns + j]; }
  HWY_INLINE Matrix<T> matrix() { return {elements, rows, columns, columns, 1}; }

  template <Direction direction>
  HWY_INLINE void move(const LaneOperand& operand) {
    if (operand.row_stride == columns && (columns == 1 || operand.column_stride == 1)) [[likely]] {
      move_run<direction>(operand, 0, Line<T>{elements, rows * columns, 1});
    } else {
      move_matrix<direction>(operand, matrix());
    }
  }

  HWY_INLINE void transpose_if(bool wanted) {
    if (!wanted) return;
    OARLOCK_UNROLL for (int i = 1; i < rows; ++i) {
      OARLOCK_UNROLL for (int j = 0; j < i; ++j) {
        const Vec<T> below = (*this)(i, j);
        (*this)(i, j) = (*this)(j, i);
        (*this)(j, i) = below;
      }
    }
  }

  Vec<T> elements[rows * columns];
};

/// Swaps rows k and i of a from column `first` on.
template <class T, int n, int columns>
HWY_INLINE void swap_rows_where(Mask<T> mask, Tiny<T, n, columns>& a, int k, int i, int first) {
  OARLOCK_UNROLL for (int j = first; j < columns; ++j) {
    const Vec<T> top = a(k, j);
    a(k, j) = hn::IfThenElse(mask, a(i, j), top);
    a(i, j) = hn::IfThenElse(mask, top, a(i, j));
  }
}

/// Gaussian elimination with partial pivoting. Writes a⁻¹·b.
template <class T, int n, int sides>
HWY_INLINE void eliminate(LaneGroup& operands, Tiny<T, n, sides>& b) {
  Tiny<T, n, n> a;
  a.template move<Direction::in>(operands.inputs[0]);
  Reciprocal<T> pivots[n];
  OARLOCK_UNROLL for (int k = 0; k < n; ++k) {
    OARLOCK_UNROLL for (int i = k + 1; i < n; ++i) {
      const Mask<T> is_larger = hn::Abs(a(i, k)) > hn::Abs(a(k, k));
      swap_rows_where(is_larger, a, k, i, k);
      swap_rows_where(is_larger, b, k, i, 0);
    }
    pivots[k].set(hn::IfThenElse(a(k, k) == all<T>(0), all<T>(1), a(k, k)));
    OARLOCK_UNROLL for (int i = k + 1; i < n; ++i) {
      const Vec<T> multiple = pivots[k].times(a(i, k));
      OARLOCK_UNROLL for (int j = k + 1; j < n; ++j) a(i, j) = hn::NegMulAdd(multiple, a(k, j), a(i, j));
      OARLOCK_UNROLL for (int j = 0; j < sides; ++j) b(i, j) = hn::NegMulAdd(multiple, b(k, j), b(i, j));
    }
  }
  OARLOCK_UNROLL for (int k = n - 1; k >= 0; --k) {
    OARLOCK_UNROLL for (int j = 0; j < sides; ++j) {
      b(k, j) = pivots[k].times(b(k, j));
      OARLOCK_UNROLL for (int i = 0; i < k; ++i) b(i, j) = hn::NegMulAdd(a(i, k), b(k, j), b(i, j));
    }
  }
  Group<T>(operands).report(is_singular(a.matrix().diagonal()), Status::singular);
  b.template move<Direction::out>(operands.outputs[0]);
}

template <class T, int n>
void tiny_solve(LaneGroup& operands) {
  Tiny<T, n, 1> b;
  b.template move<Direction::in>(operands.inputs[1]);
  eliminate(operands, b);
}

template <class T, int n>
void tiny_inv(LaneGroup& operands) {
  Tiny<T, n, n> identity;
  OARLOCK_UNROLL for (int i = 0; i < n * n; ++i) identity.elements[i] = all<T>(i % (n + 1) == 0 ? 1 : 0);
  eliminate(operands, identity);
}

template <class T, int n>
void tiny_cholesky(LaneGroup& operands) {
  Tiny<T, n, n> a;
  a.template move<Direction::in>(operands.inputs[0]);
  a.transpose_if(operands.upper);
  Mask<T> failed = no_lanes<T>();
  OARLOCK_UNROLL for (int k = 0; k < n; ++k) {
    failed = hn::Or(failed, is_bad_pivot<T>(a(k, k)));
    a(k, k) = hn::Sqrt(a(k, k));
    const Vec<T> reciprocal = all<T>(1) / a(k, k);
    OARLOCK_UNROLL for (int i = k + 1; i < n; ++i) {
      a(i, k) = a(i, k) * reciprocal;
      a(k, i) = all<T>(0);
      OARLOCK_UNROLL for (int j = k + 1; j <= i; ++j) a(i, j) = hn::NegMulAdd(a(i, k), a(j, k), a(i, j));
    }
  }
  a.transpose_if(operands.upper);
  a.template move<Direction::out>(operands.outputs[0]);
  if (Group<T> group(operands); any<T>(failed)) report_bad_pivots(group, failed);
}

template <class T, int n>
void tiny_cholesky_solve(LaneGroup& operands) {
  Tiny<T, n, n> l;
  Tiny<T, n, 1> x;
  l.template move<Direction::in>(operands.inputs[0]);
  x.template move<Direction::in>(operands.inputs[1]);
  l.transpose_if(operands.upper);
  Reciprocal<T> diagonal[n];
  OARLOCK_UNROLL for (int k = 0; k < n; ++k) {
    diagonal[k].set(l(k, k));
    x(k, 0) = diagonal[k].times(x(k, 0));
    OARLOCK_UNROLL for (int i = k + 1; i < n; ++i) x(i, 0) = hn::NegMulAdd(l(i, k), x(k, 0), x(i, 0));
  }
  OARLOCK_UNROLL for (int k = n - 1; k >= 0; --k) {
    x(k, 0) = diagonal[k].times(x(k, 0));
    OARLOCK_UNROLL for (int i = 0; i < k; ++i) x(i, 0) = hn::NegMulAdd(l(k, i), x(k, 0), x(i, 0));
  }
  Group<T>(operands).report(is_singular(l.matrix().diagonal()), Status::singular);
  x.template move<Direction::out>(operands.outputs[0]);
}

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
