#pragma once

#include <cmath>
#include <concepts>
#include <cstring>
#include <functional>

#include "call.hpp"

// Level 1. Increments may be 0 or negative and operands may overlap, so all but long plain vectors take the
// reference's own loop, which is also the quickest for a few elements.

namespace oarlock::dropin {

inline constexpr Index shortest_for_kernels = 32;

/// With a negative increment, the pointer given is that of the last element.
template <class T>
T* first_element(T* data, Index n, Index increment) {
  return increment < 0 && n > 0 ? data + (1 - n) * increment : data;
}

template <class T>
bool are_long_and_apart(Index n, const T* x, Index incx, const T* y, Index incy) {
  return n >= shortest_for_kernels && incx == 1 && incy == 1 &&
         (std::less_equal()(x + n, y) || std::less_equal()(y + n, x));
}

template <class T>
void axpy(Index n, T alpha, const T* x, Index incx, T* y, Index incy) {
  if (alpha == T{0}) return;
  if constexpr (std::floating_point<T>) {
    if (are_long_and_apart(n, x, incx, y, incy) && std::isfinite(alpha) &&
        library_does([&] { oarlock::axpy(alpha, view(x, {n}), view(y, {n}), context()); }))
      return;
  }
  x = first_element(x, n, incx);
  y = first_element(y, n, incy);
  for (Index i = 0; i < n; ++i) y[i * incy] += alpha * x[i * incx];
}

template <class T>
void copy(Index n, const T* x, Index incx, T* y, Index incy) {
  if (are_long_and_apart(n, x, incx, y, incy) &&
      library_does([&] { oarlock::copy(view(x, {n}), view(y, {n}), context()); }))
    return;
  x = first_element(x, n, incx);
  y = first_element(y, n, incy);
  for (Index i = 0; i < n; ++i) y[i * incy] = x[i * incx];
}

template <class T>
void scal(Index n, T alpha, T* x, Index incx) {
  if (n >= shortest_for_kernels && incx == 1 && std::isfinite(alpha) &&
      library_does([&] { scale(alpha, view(x, {n}), view(x, {n}), context()); }))
    return;
  for (Index i = 0; i < n && incx > 0; ++i) x[i * incx] *= alpha;
}

template <class T>
T dot(Index n, const T* x, Index incx, const T* y, Index incy) {
  if (double sum = 0; n >= shortest_for_kernels && incx == 1 && incy == 1 &&
                      library_does([&] { sum = oarlock::dot(view(x, {n}), view(y, {n}), context()); }))
    return static_cast<T>(sum);
  x = first_element(x, n, incx);
  y = first_element(y, n, incy);
  double even = 0;
  double odd = 0;
  for (Index i = 0; i < n; i += 2) {
    even += static_cast<double>(x[i * incx]) * y[i * incy];
    if (i + 1 < n) odd += static_cast<double>(x[(i + 1) * incx]) * y[(i + 1) * incy];
  }
  return static_cast<T>(even + odd);
}

/// One of MKL's vector functions: `operation(a, b, y, context)`, which for one element is `plain(a, b)`.
template <class T, class Operation, class Plain>
void elementwise(Index n, const T* a, const T* b, T* y, const Operation& operation, const Plain& plain) {
  const auto by_library = [&] {
    with_inputs_apart(view(a, {n}), view(b, {n}), [&](const ConstView& first, const ConstView& second) {
      operation(first, second, view(y, {n}), context());
    });
  };
  if (n <= 0 || library_does(by_library)) return;
  for (Index i = 0; i < n; ++i) y[i] = plain(a[i], b[i]);
}

using BinaryOperation = void (&)(const ConstView&, const ConstView&, const View&, const Context&);

}  // namespace oarlock::dropin
