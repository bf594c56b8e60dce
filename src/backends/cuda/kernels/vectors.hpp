#pragma once

#include <numbers>

#include "backends/cuda/kernels/elements.hpp"
#include "kernels/vector.hpp"

namespace oarlock::cuda {

/// The 16 bytes that a thread should move at once to fill the memory bus.
template <class T>
struct alignas(16) Packet {
  static constexpr Index size = 16 / sizeof(T);
  T values[size];
};

/// An item for each element.
struct Fill {
  Walk<3> walk;  // Over `to` first, as in `ElementWalk`.
  Elements to;
  Packet<std::uint64_t> pattern;

  OARLOCK_DEVICE void operator()(Index item) const {
    Packet<std::uint64_t> element = pattern;
    to.move_bits(walk[item][0], {&element, to.dtype}, 0);
  }
};

/// An item for each packet.
struct FillPackets {
  Packet<std::uint64_t>* to;
  Packet<std::uint64_t> pattern;

  OARLOCK_DEVICE void operator()(Index item) const { to[item] = pattern; }
};

/// An item for each element.
struct Copy {
  Walk<3> walk;  // Over `to`, then `from`, as in `ElementWalk`.
  Elements to;
  Elements from;

  OARLOCK_DEVICE void operator()(Index item) const {
    const auto offsets = walk[item];
    to.assign(offsets[0], from, offsets[1]);
  }
};

template <class T>
OARLOCK_DEVICE T sigmoid(T x) {
  const T decay = std::exp(-std::fabs(x));
  return (x < 0 ? decay : T{1}) / (decay + 1);
}

template <class T>
OARLOCK_DEVICE T relu6(T x) {
  return x < 0 ? T{0} : x > 6 ? T{6} : x;
}

template <class T>
OARLOCK_DEVICE T activated(Activation activation, T x) {
  constexpr auto minus_root_half = static_cast<T>(-std::numbers::sqrt2 / 2);
  constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  T gate = 0;
  switch (activation) {
    case Activation::none: return x;
    case Activation::relu: return x < 0 ? T{0} : x;
    case Activation::tanh: return std::tanh(x);
    case Activation::sigmoid: return sigmoid(x);
    case Activation::relu6: return relu6(x);
    case Activation::hardswish: gate = relu6(x + 3) * static_cast<T>(1.0 / 6); break;
    case Activation::silu: gate = sigmoid(x); break;
    case Activation::gelu: gate = std::erfc(x * minus_root_half) / 2; break;
    case Activation::gelu_tanh:
      gate = sigmoid(x * std::fma(x * x, static_cast<T>(slope * 0.044715), static_cast<T>(slope)));
  }
  return gate == 0 ? T{0} : x * gate;  // So that -∞ gives 0.
}

/// One of `kernels::Map`, with its parameter.
template <class T>
struct Function {
  kernels::Map map;
  T parameter;

  OARLOCK_DEVICE T operator()(T a, T b) const {
    using kernels::Map;
    switch (map) {
      case Map::add: return a + b;
      case Map::sub: return a - b;
      case Map::mul: return a * b;
      case Map::div: return a / b;
      case Map::axpy: return std::fma(parameter, a, b);
      case Map::scale: return parameter * a;
      case Map::square: return a * a;
      case Map::reciprocal: return 1 / a;
      case Map::pow: return std::pow(a, parameter);
      case Map::exp: return std::exp(a);
      case Map::erf: return std::erf(a);
      default: return activated(static_cast<Activation>(static_cast<int>(parameter)), a);
    }
  }
};

/// y = f(a, b), with an item for each element. `a` may hold bytes.
template <class T>
struct MapElements {
  Function<T> f;
  Walk<3> walk;  // Over y, a and b.
  T* y;
  Elements a;
  const T* b;

  OARLOCK_DEVICE void operator()(Index item) const {
    const auto offsets = walk[item];
    const T first = is_byte(a.dtype) ? static_cast<T>(a.get_integer(offsets[1])) : a.as<T>(offsets[1]);
    y[offsets[0]] = f(first, kernels::reads_two(f.map) ? b[offsets[2]] : first);
  }
};

/// The same, with an item for each packet.
template <class T>
struct MapPackets {
  Function<T> f;
  Packet<T>* y;
  const Packet<T>* a;
  const Packet<T>* b;

  OARLOCK_DEVICE void operator()(Index item) const {
    Packet<T> first = a[item];
    Packet<T> second = first;
    if (kernels::reads_two(f.map)) second = b[item];
    OARLOCK_DEVICE_UNROLL
    for (Index i = 0; i < Packet<T>::size; ++i) first.values[i] = f(first.values[i], second.values[i]);
    y[item] = first;
  }
};

/// c = activation(beta·c + bias): what a product's library has left undone. An item for each element.
struct FinishProduct {
  Walk<2> walk;  // Over c, then the bias.
  Elements c;
  Elements bias;  // Null if there is none.
  Number beta;
  Activation activation;

  OARLOCK_DEVICE void operator()(Index item) const {
    const auto offsets = walk[item];
    Number value = beta.is_zero() ? Number{} : beta * c.get(offsets[0]);
    if (bias.data != nullptr) value.real += bias.get(offsets[1]).real;
    if (activation != Activation::none) {
      value.real = c.dtype == DType::f64 ? activated(activation, value.real)
                                         : activated(activation, static_cast<float>(value.real));
    }
    c.set(offsets[0], value);
  }
};

enum class Reduction : std::uint8_t { dot, asum, largest, largest_finite };

/// A sum, or a largest magnitude and its first position. A NaN is the largest.
struct Partial {
  double value = 0;
  Index position = -1;

  constexpr void join(Reduction reduction, const Partial& other) {
    if (reduction <= Reduction::asum) {
      value += other.value;
      return;
    }
    const bool is_nan = value != value;  // NOLINT(misc-redundant-expression): std::isnan is not constexpr
    const bool other_is_nan = other.value != other.value;  // NOLINT(misc-redundant-expression)
    const bool ties = other.value == value || (is_nan && other_is_nan);
    if (position < 0 || (ties ? other.position < position : other_is_nan || other.value > value))
      *this = other;
  }
};

/// An item for each partial result, which takes every `parts`-th element.
struct Reduce {
  Reduction reduction;
  Walk<2> walk;
  Elements x;
  Elements y;
  Index count;
  Partial* partials;
  Index parts;

  OARLOCK_DEVICE void operator()(Index item) const {
    Partial total;
    for (Index position = item; position < count; position += parts) {
      const auto offsets = walk[position];
      double value = x.get(offsets[0]).real;
      value = reduction == Reduction::dot ? value * y.get(offsets[1]).real : std::fabs(value);
      if (reduction == Reduction::largest_finite && !std::isfinite(value)) value = 0;
      total.join(reduction, {value, position});
    }
    partials[item] = total;
  }
};

}  // namespace oarlock::cuda
