#pragma once

#include <complex>

#include "call.hpp"

// Products for a caller that cannot fail: the library's, or else plain loops that need neither it nor memory.

namespace oarlock::dropin {

/// A matrix, a stack of them or a column, which may stand for its conjugate.
struct Factor {
  ConstView view;
  bool is_conjugated = false;

  template <class T>
  T at(Index row, Index column) const {
    const T value = view.data<T>()[row * view.stride(0) + (view.rank() == 2 ? column * view.stride(1) : 0)];
    if constexpr (!std::floating_point<T>) {
      if (is_conjugated) return std::conj(value);
    }
    return value;
  }
};

/// c = alpha·a·b + beta·c, for matrices, for stacks of them, or for a matrix and columns.
void multiply(const Factor& a, const Factor& b, const View& c, const ProductOptions& options);

/// The same in plain loops, on the elements `a(row, step)` and `b(step, column)`.
template <class T, class Left, class Right>
void multiply_in_loops(const Left& a, const Right& b, Index depth, const View& c, T alpha, T beta) {
  using Sum = std::conditional_t<std::floating_point<T>, double, std::complex<double>>;
  if (alpha == T{0}) depth = 0;
  const bool is_column = c.rank() == 1;
  for (Index row = 0; row < c.shape(0); ++row) {
    for (Index column = 0; column < (is_column ? 1 : c.shape(1)); ++column) {
      Sum sum = 0;
      for (Index step = 0; step < depth; ++step) sum += Sum(a(row, step)) * Sum(b(step, column));
      T& result = c.data<T>()[row * c.stride(0) + (is_column ? 0 : column * c.stride(1))];
      const T product = depth == 0 ? T{0} : static_cast<T>(Sum(alpha) * sum);
      result = beta == T{0} ? product : product + beta * result;
    }
  }
}

}  // namespace oarlock::dropin
