#pragma once

#include <array>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "oarlock/export.hpp"

namespace oarlock {

/// Element types. The numbers are stable.
enum class DType : std::uint8_t {
  f32,
  f64,
  bf16,
  f16,
  c64,
  c128,
  i8,
  u8,
  i16,
  u16,
  i32,
  u32,
  i64,
  u64,
  boolean
};

/// The upper half of a float. Conversion rounds to nearest, ties to even.
struct OARLOCK_API BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(double value) noexcept;
  explicit operator float() const noexcept;
};

/// IEEE 754 binary16. Conversion rounds to nearest, ties to even.
struct OARLOCK_API Float16 {
  std::uint16_t bits;

  Float16() = default;
  explicit Float16(double value) noexcept;
  explicit operator float() const noexcept;
};

/// Bytes in one element.
constexpr std::size_t size_of(DType dtype) noexcept {
  constexpr std::array<std::uint8_t, 15> sizes{4, 8, 2, 2, 8, 16, 1, 1, 2, 2, 4, 4, 8, 8, 1};
  return sizes[static_cast<std::size_t>(dtype)];
}

OARLOCK_API std::string_view name_of(DType dtype) noexcept;

namespace detail {

template <class T, class... Others>
concept OneOf = (std::same_as<T, Others> || ...);

template <class T>
constexpr DType find_dtype() {
  if (std::same_as<T, float>) return DType::f32;
  if (std::same_as<T, double>) return DType::f64;
  if (std::same_as<T, BFloat16>) return DType::bf16;
  if (std::same_as<T, Float16>) return DType::f16;
  if (std::same_as<T, std::complex<float>>) return DType::c64;
  if (std::same_as<T, std::complex<double>>) return DType::c128;
  if (std::same_as<T, bool>) return DType::boolean;
  switch (sizeof(T)) {
    case 1: return std::is_signed_v<T> ? DType::i8 : DType::u8;
    case 2: return std::is_signed_v<T> ? DType::i16 : DType::u16;
    case 4: return std::is_signed_v<T> ? DType::i32 : DType::u32;
    default: return std::is_signed_v<T> ? DType::i64 : DType::u64;
  }
}

}  // namespace detail

/// A C++ type, const or not, that has a `DType`.
template <class T>
concept Element =
    (std::integral<T> && sizeof(T) <= 8) || detail::OneOf<std::remove_const_t<T>, float, double, BFloat16,
                                                          Float16, std::complex<float>, std::complex<double>>;

template <Element T>
inline constexpr DType dtype_of = detail::find_dtype<std::remove_const_t<T>>();

/// A real, complex or integer argument. Integers keep all 64 bits.
class Scalar {
 public:
  template <std::floating_point T>
  constexpr Scalar(T value) noexcept : real_(static_cast<double>(value)) {}
  template <std::integral T>
  constexpr Scalar(T value) noexcept
      : real_(static_cast<double>(value)), integer_(static_cast<std::int64_t>(value)), is_integer_(true) {}
  template <std::floating_point T>
  constexpr Scalar(std::complex<T> value) noexcept : real_(value.real()), imag_(value.imag()) {}

  constexpr double real() const noexcept { return real_; }
  constexpr double imag() const noexcept { return imag_; }
  constexpr bool is_integer() const noexcept { return is_integer_; }
  /// The bits of the integer that this was made from; 0 if it was not.
  constexpr std::int64_t integer() const noexcept { return integer_; }

 private:
  double real_ = 0;
  double imag_ = 0;
  std::int64_t integer_ = 0;
  bool is_integer_ = false;
};

}  // namespace oarlock
