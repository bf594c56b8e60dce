#pragma once

#include "kernels/determinant.hpp"
#include "kernels/lanes/triangular.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

/// In each lane, swaps row k with the row that the lane's pivot names.
template <class T>
class RowSwap {
 public:
  HWY_INLINE RowSwap(Matrix<T> a, Index k, Reals<T> pivot) : a_(a), k_(k) {
    // Listing the rows that some lane wants, without a branch, avoids one misprediction for each.
    Reals<T> row = all_index<T>(k);
    for (Index i = k + 1; i < a.rows; ++i) {
      row = row + all_index<T>(1);
      rows_[count_] = i;
      masks_[count_] = pivot == row;
      count_ += any<T>(pivot == row) ? 1 : 0;
    }
  }

  HWY_INLINE void apply() const {
    if (count_ > 0) in_chunks<T>(a_.columns, *this);
  }

  template <int width>
  HWY_INLINE void run(Index begin) const {
    const Matrix<T> a = a_.from(0, begin);
    const Line<T> top_row = a.row(k_);
    Element<T> top[width];
    OARLOCK_UNROLL for (int j = 0; j < width; ++j) top[j] = top_row[j];
    for (int listed = 0, count = count_; listed < count; ++listed) {
      const Line<T> row = a.row(rows_[listed]);
      const Mask<T> mask = masks_[listed];
      OARLOCK_UNROLL for (int j = 0; j < width; ++j) {
        const Element<T> old = row[j];
        row[j] = select(mask, top[j], old);
        top[j] = select(mask, old, top[j]);
      }
    }
    OARLOCK_UNROLL for (int j = 0; j < width; ++j) top_row[j] = top[j];
  }

 private:
  Matrix<T> a_;
  Index k_;
  int count_ = 0;
  Index rows_[lanes<Real<T>> + 1];
  Mask<T> masks_[lanes<Real<T>> + 1];
};

/// In Crout's order, which sums each element in a register.
template <class T>
HWY_NOINLINE void factor_lu(const Matrix<T>& matrix, const Line<Real<T>>& pivot_rows) {
  const Matrix<T> a = matrix;
  const Line<Real<T>> pivots = pivot_rows;
  for (Index k = 0; k < pivots.size; ++k) {
    const Line<T> column = a.column(k).from(k);
    subtract_rows(column, a.column(k).first(k), a.from(k, 0).t());
    Reals<T> row = all_index<T>(k), pivot = row, largest = size_of(column[0]);
    for (Index i = 1; i < column.size; ++i) {
      row = row + all_index<T>(1);
      const Reals<T> size = size_of(column[i]);
      pivot = select(size > largest, row, pivot);
      largest = select(size > largest, size, largest);
    }
    pivots[k] = pivot;
    if (column.size > 1) {
      RowSwap<T>(a, k, pivot).apply();
      divide(column.from(1), select(largest == all<Real<T>>(0), all<T>(1), column[0]));
    }
    subtract_rows(a.row(k).from(k + 1), a.row(k).first(k), a.from(0, k + 1));
  }
}

template <class T>
HWY_NOINLINE void permute_rows(const Matrix<T>& b, const Line<Real<T>>& pivots) {
  for (Index k = 0; k + 1 < pivots.size; ++k) {
    if (b.columns > 1) {
      RowSwap<T>(b, k, pivots[k]).apply();
      continue;
    }
    const Line<T> x = b.column(0);
    const Element<T> old_top = x[k];
    const Reals<T> pivot = pivots[k];
    Element<T> top = old_top;
    Reals<T> row = all_index<T>(k);
    for (Index i = k + 1; i < x.size; ++i) {
      row = row + all_index<T>(1);
      top = select(pivot == row, x[i], top);
      x[i] = select(pivot == row, old_top, x[i]);
    }
    x[k] = top;
  }
}

template <class T>
struct Factors {
  Matrix<T> lu;
  Line<Real<T>> pivots;
};

template <class T>
HWY_INLINE Factors<T> read_and_factor(Group<T>& group) {
  const Matrix<T> a = group.read(0);
  const Factors<T> result{a, group.reals(a.diagonal().size)};
  if (!group.has_matrix()) factor_lu(result.lu, result.pivots);
  return result;
}

template <class T>
HWY_INLINE Factors<T> read_factors(Group<T>& group, const LaneOperand& pivots) {
  const Factors<T> result{group.read(0), group.reals(pivots.rows)};
  if (!group.has_matrix()) Group<T>::template move_integers<Direction::in>(pivots, result.pivots);
  return result;
}

template <class T>
HWY_INLINE void write_solution(Group<T>& group, Matrix<T> lu, Matrix<T> permuted_b) {
  group.report(is_singular(lu.diagonal()), Status::singular);
  solve_lower(lu, Diagonal::unit, permuted_b);
  solve_upper(lu, Diagonal::stored, permuted_b);
  group.write(0, permuted_b);
}

template <class T>
HWY_INLINE void solve_with(Group<T>& group, const Factors<T>& factors, int b_index) {
  const Matrix<T> b = group.read(b_index);
  permute_rows(b, factors.pivots);
  write_solution(group, factors.lu, b);
}

template <class T>
HWY_INLINE void invert_with(Group<T>& group, const Factors<T>& factors) {
  const Matrix<T> permutation = group.like_output(0);
  const Line<Real<T>> order = group.reals(permutation.rows);
  for (Index i = 0; i < order.size; ++i) order[i] = all_index<T>(i);
  permute_rows(as_column(order), factors.pivots);
  for (Index j = 0; j < order.size; ++j) {
    const Reals<T> column = all_index<T>(j);
    for (Index i = 0; i < order.size; ++i)
      permutation(i, j) = from_real<T>(hn::IfThenElseZero(order[i] == column, all_index<T>(1)));
  }
  write_solution(group, factors.lu, permutation);
}

template <class T>
void lu_factor(LaneGroup& operands) {
  Group<T> group(operands);
  const Factors<T> factors = read_and_factor(group);
  group.write(0, factors.lu);
  Group<T>::template move_integers<Direction::out>(operands.outputs[1], factors.pivots);
}

template <class T>
void lu_solve(LaneGroup& operands) {
  Group<T> group(operands);
  solve_with(group, read_factors(group, operands.inputs[1]), 2);
}

template <class T>
void lu_inv(LaneGroup& operands) {
  Group<T> group(operands);
  invert_with(group, read_factors(group, operands.inputs[1]));
}

template <class T>
void solve(LaneGroup& operands) {
  Group<T> group(operands);
  solve_with(group, read_and_factor(group), 1);
}

template <class T>
void inv(LaneGroup& operands) {
  Group<T> group(operands);
  invert_with(group, read_and_factor(group));
}

/// The diagonal of U, negated wherever rows were swapped.
template <class T>
HWY_INLINE Line<T> signed_pivots(LaneGroup& operands) {
  Group<T> group(operands);
  const auto [lu, pivots] = read_and_factor(group);
  for (Index k = 0; k < pivots.size; ++k)
    lu(k, k) = select(pivots[k] == all_index<T>(k), lu(k, k), negate(lu(k, k)));
  return lu.diagonal();
}

template <class T>
HWY_INLINE auto product_of_lane(Line<T> pivots, int lane) {
  PivotProduct<std::conditional_t<is_complex<T>, std::complex<double>, double>> product;
  for (Index k = 0; k < pivots.size; ++k) {
    const auto* parts = reinterpret_cast<const Real<T>*>(&pivots[k]);
    if constexpr (is_complex<T>) {
      product.multiply({parts[lane], parts[lanes<Real<T>> + lane]});
    } else {
      product.multiply(parts[lane]);
    }
  }
  return product;
}

template <class T>
void det(LaneGroup& operands) {
  const Line<T> pivots = signed_pivots<T>(operands);
  for (int lane = 0; lane < lanes<Real<T>>; ++lane)
    *operands.outputs[0].matrix<T>(lane) = static_cast<T>(product_of_lane(pivots, lane).value());
}

template <class T>
void slogdet(LaneGroup& operands) {
  const Line<T> pivots = signed_pivots<T>(operands);
  for (int lane = 0; lane < lanes<Real<T>>; ++lane) {
    const auto product = product_of_lane(pivots, lane);
    *operands.outputs[0].matrix<T>(lane) = static_cast<T>(product.sign());
    *operands.outputs[1].matrix<Real<T>>(lane) = static_cast<Real<T>>(product.log_abs());
  }
}

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
