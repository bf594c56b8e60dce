#pragma once

#include "kernels/lanes/lu.hpp"
#include "kernels/pade.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA::lane {

/// ‖|a|⁸‖^(1/8), by taking a row of ones through the powers, over `Pade::reach`.
template <class T>
HWY_INLINE Reals<T> excess_size(Group<T>& group, Matrix<T> a) {
  using R = Real<T>;
  static_assert(Pade<R>::probed_power == 8, "the root below is the eighth");
  Line<R> weights = group.reals(a.rows), sums = group.reals(a.rows);
  // Small enough that no sum can overflow.
  const Vec<R> unit = all<R>(0.125 / static_cast<double>(a.rows));
  fill(weights, unit);
  Vec<R> size = all<R>(1), norm = size;
  for (int power = 0; power < Pade<R>::probed_power; ++power) {
    Vec<R> growth = splat(smallest_normal<R>);
    for (Index j = 0; j < a.columns; ++j) {
      Vec<R> sum = all<R>(0);
      for (Index i = 0; i < a.rows; ++i) sum = sum + size_of(a(i, j) * weights[i]);
      growth = hn::Max(growth, sums[j] = sum);
    }
    if (power == 0) norm = growth;
    if (!any<R>(norm > unit * all<R>(Pade<R>::reach))) return all<R>(0);
    for (Index j = 0; j < a.columns; ++j) weights[j] = sums[j] / growth * unit;
    size = size * hn::Sqrt(hn::Sqrt(hn::Sqrt(growth)));
  }
  const Vec<R> limit = unit * all<R>(Pade<R>::reach);
  return hn::IfThenElseZero(norm > limit, hn::Min(size / limit, splat(largest_finite<R> / 8)));
}

/// sum += the coefficients from `lowest` on, in steps of two, times a², a⁴ and a⁶.
template <class T>
HWY_NOINLINE void add_powers(const Matrix<T>& sum, const Matrix<T> (&powers)[3], std::size_t lowest) {
  const auto& coefficients = Pade<Real<T>>::coefficients;
  for (std::size_t k = 0; k < 3; ++k) {
    const Reals<T> weight = all<Real<T>>(coefficients[lowest + 2 * k]);
    const Matrix<T> term = powers[k], total = sum;
    for (Index i = 0; i < total.rows; ++i) {
      for (Index j = 0; j < total.columns; ++j) total(i, j) = plus_product(total(i, j), weight, term(i, j));
    }
  }
}

/// The sum of coefficient(first + 2k)·a^2k over k.
template <class T>
HWY_INLINE void pade_polynomial(const Matrix<T> (&powers)[3], std::size_t first, Matrix<T> spare,
                                Matrix<T> sum) {
  using Approximant = Pade<Real<T>>;
  const Matrix<T> highest = Approximant::degree > 7 ? spare : sum;
  for (Index i = 0; i < sum.rows; ++i) fill(highest.row(i), all<T>(0));
  if constexpr (Approximant::degree > 7) {
    add_powers(highest, powers, first + 8);
    multiply(powers[2], highest, sum);
  }
  add_powers(sum, powers, first + 2);
  for (Index i = 0; i < sum.rows; ++i) sum(i, i) = sum(i, i) + all<T>(Approximant::coefficients[first]);
}

/// For a small a, which is overwritten.
template <class T>
HWY_INLINE void approximate_exponential(Group<T>& group, Matrix<T> a, Matrix<T> result) {
  const Index n = a.rows;
  const Matrix<T> powers[3] = {group.matrix(n, n), group.matrix(n, n), group.matrix(n, n)},
                  odd = group.matrix(n, n);
  multiply(a, a, powers[0]);
  multiply(powers[0], powers[0], powers[1]);
  multiply(powers[0], powers[1], powers[2]);
  pade_polynomial(powers, 1, odd, result);
  multiply(a, result, odd);
  pade_polynomial(powers, 0, a, result);
  for (Index i = 0; i < n; ++i) {
    for (Index j = 0; j < n; ++j) {
      a(i, j) = result(i, j) - odd(i, j);
      result(i, j) = result(i, j) + odd(i, j);
    }
  }
  const Line<Real<T>> pivots = group.reals(n);
  factor_lu(a, pivots);
  permute_rows(result, pivots);
  solve_lower(a, Diagonal::unit, result);
  solve_upper(a, Diagonal::stored, result);
}

/// Halves a until it is small, and squares the exponential as often.
template <class T>
void expm(LaneGroup& operands) {
  using R = Real<T>;
  Group<T> group(operands);
  const Matrix<T> a = group.read(0), result = group.like_output(0);
  const Mask<T> not_finite = has_non_finite(a);
  group.report(not_finite, Status::not_finite);
  const Vec<R> one = all<R>(1), excess = hn::IfThenZeroElse(not_finite, excess_size(group, a));
  Vec<R> scale = select(excess > one, all<R>(0.5) / power_below<R>(hn::Max(excess, one)), one);
  for (Index i = 0; i < a.rows; ++i) {
    for (Index j = 0; j < a.columns; ++j) a(i, j) = a(i, j) * scale;
  }
  approximate_exponential(group, a, result);
  for (; any<R>(scale < one); scale = scale + scale) {
    multiply(result, result, a);
    for (Index i = 0; i < a.rows; ++i) swap_where(scale < one, result.row(i), a.row(i));
  }
  group.write(0, result);
}

}  // namespace oarlock::kernels::OARLOCK_ISA::lane
HWY_AFTER_NAMESPACE();
