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

}  // namespace oarlock
