#include "oarlock/dtype.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace oarlock {
namespace {

/// Rounds a double to a 16-bit float in one step, where FP16 and Highway take a float and so would round
/// twice. Integer arithmetic keeps it clear of the rounding mode.
template <int MantissaBits>
std::uint16_t narrow(double value) {
  constexpr int bias = (1 << (14 - MantissaBits)) - 1;
  constexpr std::uint64_t infinity = 0x7FFF >> MantissaBits << MantissaBits;
  constexpr std::uint64_t leading_one = std::uint64_t{1} << 52;

  const auto bits = std::bit_cast<std::uint64_t>(value);
  const std::uint64_t sign = bits >> 63 << 15;
  const int exponent = static_cast<int>(bits >> 52 & 0x7FF) - 1023;
  const std::uint64_t fraction = bits & (leading_one - 1);
  if (exponent == 1024 && fraction != 0)
    return static_cast<std::uint16_t>(sign | infinity | 1 << (MantissaBits - 1));

  const int kept_exponent = std::max(exponent, 1 - bias);  // Subnormals share the lowest exponent.
  const int dropped = std::min(52 - MantissaBits + kept_exponent - exponent, 60);
  const std::uint64_t significand = leading_one | fraction;
  const std::uint64_t under_half = (std::uint64_t{1} << (dropped - 1)) - 1;
  const std::uint64_t rounded = (significand + under_half + (significand >> dropped & 1)) >> dropped;
  // The leading one lands in the exponent field, as does any carry out of the rounding.
  const std::uint64_t magnitude =
      (static_cast<std::uint64_t>(kept_exponent + bias - 1) << MantissaBits) + rounded;
  return static_cast<std::uint16_t>(sign | std::min(magnitude, infinity));
}

}  // namespace

BFloat16::BFloat16(double value) noexcept : bits(narrow<7>(value)) {}

BFloat16::operator float() const noexcept { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

Float16::Float16(double value) noexcept : bits(narrow<10>(value)) {}

Float16::operator float() const noexcept {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t magnitude = bits & 0x7FFFU;
  if (magnitude < 0x400) {
    return std::bit_cast<float>(sign |
                                std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
  }
  const std::uint32_t rebias = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
  return std::bit_cast<float>(sign | ((magnitude << 13) + (rebias << 23)));
}

std::string_view name_of(DType dtype) noexcept {
  static constexpr std::array<std::string_view, 15> names{"f32",  "f64", "bf16", "f16", "c64",
                                                          "c128", "i8",  "u8",   "i16", "u16",
                                                          "i32",  "u32", "i64",  "u64", "bool"};
  const auto index = static_cast<std::size_t>(dtype);
  return index < names.size() ? names[index] : "unknown";
}

}  // namespace oarlock
