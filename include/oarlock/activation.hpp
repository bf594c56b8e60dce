#pragma once

#include <cstdint>

namespace oarlock {

/// The numbers are stable.
enum class Activation : std::uint8_t {
  none,
  relu,
  gelu,       ///< x·Φ(x), the erf form
  gelu_tanh,  ///< its approximation through tanh
  silu,
  tanh,
  sigmoid,
  relu6,      ///< x cut to [0, 6]
  hardswish,  ///< x·relu6(x + 3) / 6
};

inline constexpr Activation last_activation = Activation::hardswish;

/// The gate of gpt-oss: g·sigmoid(alpha·g)·(u + offset), once g is cut to at most `limit` and u to within it.
struct ClampedGate {
  double limit = 7;
  double alpha = 1.702;
  double offset = 1;
};

}  // namespace oarlock
