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
};

/// The gate of gpt-oss: g·sigmoid(alpha·g)·(u + offset), once g is cut to at most `limit` and u to within it.
struct ClampedGate {
  double limit = 7;
  double alpha = 1.702;
  double offset = 1;
};

}  // namespace oarlock
