#pragma once

#include <cstdint>

#include "kernels/simd.hpp"
#include "oarlock/dtype.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Loads a vector's worth of elements as `T`.
template <class T, class From>
HWY_INLINE Vec<T> load_as(const From* from) {
  if constexpr (std::same_as<From, T>) {
    return load(from);
  } else if constexpr (lanes<T> == 1) {
    return splat(static_cast<float>(*from));  // Highway's own loses an f16's infinities.
  } else {
    using Half = std::conditional_t<std::same_as<From, Float16>, hwy::float16_t, hwy::bfloat16_t>;
    const hn::Rebind<std::uint16_t, Tag<T>> words;
    const auto bits = hn::LoadU(words, reinterpret_cast<const std::uint16_t*>(from));
    return hn::PromoteTo(Tag<T>(), hn::BitCast(hn::Rebind<Half, Tag<T>>(), bits));
  }
}

/// The same for the first `count` lanes alone.
template <class T, class From>
HWY_INLINE Vec<T> load_first_as(const From* from, Index count) {
  if constexpr (std::same_as<From, T>) {
    return FirstLanes<Tag<T>>(count).load(from);
  } else {
    From copy[lanes<T>] = {};
    std::memcpy(copy, from, static_cast<std::size_t>(count) * sizeof(From));
    return load_as<T>(copy);
  }
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
