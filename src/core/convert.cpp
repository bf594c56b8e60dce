#include "core/convert.hpp"

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "core/dtypes.hpp"

namespace oarlock {
namespace {

template <class To, class From>
To saturate(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::floating_point<From>) {
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  } else {
    if (std::cmp_less(value, Limits::min())) return Limits::min();
    if (std::cmp_greater(value, Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

template <class To, class From>
To convert(From value) {
  if constexpr (is_half(dtype_of<From>)) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (is_complex(dtype_of<From>)) {
    return To(value);
  } else if constexpr (is_complex(dtype_of<To>)) {
    return To(static_cast<typename To::value_type>(value));
  } else if constexpr (is_half(dtype_of<To>)) {
    return To(static_cast<double>(value));
  } else if constexpr (std::integral<To> && !std::same_as<To, bool> && !std::same_as<From, bool>) {
    return saturate<To>(value);
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): i8 is a number
  }
}

template <class From, class To>
void convert_run(const void* from, Index from_stride, void* to, Index to_stride, Index count) {
  const auto* source = static_cast<const From*>(from);
  auto* target = static_cast<To*>(to);
  for (Index i = 0; i < count; ++i) target[i * to_stride] = convert<To>(source[i * from_stride]);
}

template <Index Bytes>
void move_run(const void* from, Index from_stride, void* to, Index to_stride, Index count) {
  if (from_stride == 1 && to_stride == 1) {
    std::memmove(to, from, static_cast<std::size_t>(count * Bytes));
    return;
  }
  for (Index i = 0; i < count; ++i) {
    std::memmove(advance(to, i * to_stride * Bytes), advance(from, i * from_stride * Bytes), Bytes);
  }
}

}  // namespace

ConvertRun converter(DType from, DType to) {
  return visit_dtype(from, [to]<class From>(std::type_identity<From>) {
    return visit_dtype(to, []<class To>(std::type_identity<To>) -> ConvertRun {
      if constexpr (std::same_as<From, To>) {
        return move_run<sizeof(From)>;
      } else if constexpr (is_complex(dtype_of<From>) && !is_complex(dtype_of<To>)) {
        return nullptr;
      } else {
        return convert_run<From, To>;
      }
    });
  });
}

}  // namespace oarlock
