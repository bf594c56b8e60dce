#pragma once

#include <complex>
#include <cstdint>
#include <type_traits>

#include "core/arithmetic.hpp"
#include "oarlock/dtype.hpp"

namespace oarlock {

/// `size_of`, signed so that it multiplies strides.
constexpr Index bytes_of(DType dtype) { return static_cast<Index>(size_of(dtype)); }

constexpr bool is_f32_or_f64(DType dtype) { return dtype == DType::f32 || dtype == DType::f64; }
constexpr bool is_half(DType dtype) { return dtype == DType::bf16 || dtype == DType::f16; }
constexpr bool is_complex(DType dtype) { return dtype == DType::c64 || dtype == DType::c128; }
constexpr bool is_byte(DType dtype) { return dtype == DType::i8 || dtype == DType::u8; }

/// Calls `visitor(std::type_identity<T>{})` with the C++ type of `dtype`.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  using std::type_identity;
  switch (dtype) {
    case DType::f32: return visitor(type_identity<float>{});
    case DType::f64: return visitor(type_identity<double>{});
    case DType::bf16: return visitor(type_identity<BFloat16>{});
    case DType::f16: return visitor(type_identity<Float16>{});
    case DType::c64: return visitor(type_identity<std::complex<float>>{});
    case DType::c128: return visitor(type_identity<std::complex<double>>{});
    case DType::i8: return visitor(type_identity<std::int8_t>{});
    case DType::u8: return visitor(type_identity<std::uint8_t>{});
    case DType::i16: return visitor(type_identity<std::int16_t>{});
    case DType::u16: return visitor(type_identity<std::uint16_t>{});
    case DType::i32: return visitor(type_identity<std::int32_t>{});
    case DType::u32: return visitor(type_identity<std::uint32_t>{});
    case DType::i64: return visitor(type_identity<std::int64_t>{});
    case DType::u64: return visitor(type_identity<std::uint64_t>{});
    case DType::boolean: break;
  }
  return visitor(type_identity<bool>{});
}

}  // namespace oarlock
