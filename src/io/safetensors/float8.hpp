#pragma once

#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <string_view>

namespace oarlock::io {

using Float8Values = std::array<float, 256>;

/// What each byte means in one of safetensors' 8-bit floats. bf16 holds them all.
inline std::optional<Float8Values> float8_values(std::string_view type) {
  if (!type.starts_with("F8_")) return {};
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  Float8Values values{};
  if (type == "F8_E8M0") {
    for (int code = 0; code < 255; ++code) values[code] = std::ldexp(1.0F, code - 127);
    values[255] = nan;
    return values;
  }
  const bool has_one_zero = type.ends_with("FNUZ");
  const int fraction_bits = type.starts_with("F8_E4") ? 3 : 2;
  const int bias = (64 >> fraction_bits) - (has_one_zero ? 0 : 1);
  for (int code = 0; code < 128; ++code) {
    const int exponent = code >> fraction_bits, unit = 1 << fraction_bits;
    const int significand = code % unit + (exponent > 0 ? unit : 0);
    values[code] = std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - fraction_bits);
    if (type == "F8_E4M3" && code == 127) values[code] = nan;
    if (type == "F8_E5M2" && exponent == 31) values[code] = code % unit == 0 ? HUGE_VALF : nan;
    values[code + 128] = -values[code];
  }
  if (has_one_zero) values[128] = nan;
  return values;
}

}  // namespace oarlock::io
