#pragma once

#include "kernels/lanes/svd.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

/// The pseudo-inverse of the scaled first input is conj(v·uᵀ).
template <class T>
struct InverseFactors {
  Scaling<Real<T>> scaling;
  Matrix<T> u, v;
  Line<Real<T>> s;
  Reals<T> cutoff;

  HWY_INLINE Mask<T> keeps(Index k) const { return hn::Abs(s[k]) > cutoff; }
};

template <class T>
HWY_NOINLINE InverseFactors<T> inverse_factors(Group<T>& group, double rcond) {
  using R = Real<T>;
  const Matrix<T> a = group.read(0);
  const Matrix<T> u = group.matrix(a.rows, a.diagonal().size), v = group.matrix(a.columns, u.columns);
  const Scaling<R> scaling = normalize(group, a);
  const Line<R> s = decompose(group, a, u, v);
  Vec<R> largest = all<R>(0);
  for (Index k = 0; k < s.size; ++k) largest = hn::Max(largest, hn::Abs(s[k]));
  const InverseFactors<T> factors{scaling, u, v, s, largest * all<R>(rcond)};
  for (Index k = 0; k < s.size; ++k) {
    const Vec<R> weight = hn::IfThenElseZero(factors.keeps(k), reciprocal<R>(s[k]));
    for (Index i = 0; i < v.rows; ++i) v(i, k) = v(i, k) * weight;
  }
  return factors;
}

template <class T>
void pinv(LaneGroup& operands) {
  Group<T> group(operands);
  const InverseFactors<T> factors = inverse_factors(group, operands.rcond);
  const Matrix<T> inverse = group.like_output(0);
  multiply(factors.v, factors.u.t(), inverse);
  for (Index i = 0; i < inverse.rows; ++i) {
    for (Index j = 0; j < inverse.columns; ++j) inverse(i, j) = factors.scaling.apply(conj(inverse(i, j)));
  }
  drop_negative_zeros(inverse);
  group.write(0, inverse);
}

/// Takes the solution of a scaled system back to that of the given one, with no step out of range unless the
/// result is.
template <class T>
HWY_INLINE void undo_both(const Scaling<Real<T>>& of_a, const Scaling<Real<T>>& of_b, Line<T> x) {
  const Reals<T> one = all<Real<T>>(1), last = of_a.first / of_b.first;
  const Mask<T> opposes = hn::Xor(of_a.second > one, of_b.power > one);
  const Reals<T> first = of_a.second * select(opposes, of_b.power, one),
                 second = select(opposes, one, of_b.power);
  for (Index i = 0; i < x.size; ++i) x[i] = x[i] * first * second * last;
}

/// Works on the conjugate of each right-hand side, which leaves the factors as they are.
template <class T>
void lstsq(LaneGroup& operands) {
  using R = Real<T>;
  Group<T> group(operands);
  const InverseFactors<T> factors = inverse_factors(group, operands.rcond);
  const Matrix<T> b = group.read(1), x = group.like_output(0);
  const Line<T> weights = group.line(factors.s.size), fitted = group.line(b.rows);
  const Line<R> residuals = group.reals(b.columns), rank = group.reals(1);
  conjugate(b);
  for (Index j = 0; j < b.columns; ++j) {
    const Line<T> side = b.column(j);
    const Scaling<R> scaling = normalize(group, as_column(side));
    multiply(as_column(side).t(), factors.u, as_column(weights).t());
    for (Index k = 0; k < weights.size; ++k) weights[k] = select(factors.keeps(k), weights[k], all<T>(0));
    multiply(as_column(weights).t(), factors.v.t(), as_column(x.column(j)).t());
    undo_both(factors.scaling, scaling, x.column(j));
    if (operands.outputs[1].rows == 0) continue;
    conjugate(weights);
    multiply(as_column(weights).t(), factors.u.t(), as_column(fitted).t());
    Vec<R> sum = all<R>(0);
    for (Index i = 0; i < side.size; ++i) sum = plus_square(sum, conj(side[i]) - fitted[i]);
    residuals[j] = sum;
    for (int power = 0; power < 2; ++power) scaling.undo(residuals.from(j).first(1));
  }
  conjugate(x);
  drop_negative_zeros(x);
  rank[0] = all<R>(0);
  for (Index k = 0; k < weights.size; ++k)
    rank[0] = rank[0] + hn::IfThenElseZero(factors.keeps(k), all<R>(1));
  const Matrix<R> no_vectors = group.template matrix<R>(0, weights.size);
  sort_singular_values(factors.s, no_vectors, no_vectors);
  factors.scaling.undo(factors.s);
  group.write(0, x);
  group.write(1, as_column(residuals));
  Group<T>::template move_integers<Direction::out>(operands.outputs[2], rank);
  group.write(3, as_column(factors.s));
}

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
