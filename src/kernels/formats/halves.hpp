#pragma once

#include <cstdint>

#include "kernels/simd.hpp"
#include "oarlock/dtype.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

using HalfWords = hn::Rebind<std::uint16_t, Tag<float>>;

template <class From>
HWY_INLINE Vec<float> widen_halves(hn::Vec<HalfWords> bits) {
  using Half = std::conditional_t<std::same_as<From, Float16>, hwy::float16_t, hwy::bfloat16_t>;
  return hn::PromoteTo(Tag<float>(), hn::BitCast(hn::Rebind<Half, Tag<float>>(), bits));
}

/// Loads a vector's worth of elements as `T`.
template <class T, class From>
HWY_INLINE Vec<T> load_as(const From* from) {
  if constexpr (std::same_as<From, T>) {
    return load(from);
  } else if constexpr (lanes<T> == 1) {
    return splat(static_cast<float>(*from));  // Highway's own loses an f16's infinities.
  } else {
    return widen_halves<From>(hn::LoadU(HalfWords(), reinterpret_cast<const std::uint16_t*>(from)));
  }
}

/// An f16 at any address, in every lane.
HWY_INLINE Vec<float> splat_half(const std::byte* from) {
  Float16 half;
  std::memcpy(&half.bits, from, sizeof half.bits);
  if constexpr (lanes<float> == 1) return splat(static_cast<float>(half));
  return widen_halves<Float16>(hn::Set(HalfWords(), half.bits));
}

/// `load_as` for the first `count` lanes alone.
template <class T, class From>
HWY_INLINE Vec<T> load_first_as(const From* from, Index count) {
  if constexpr (std::same_as<From, T>) {
    return FirstLanes<Tag<T>>(count).load(from);
  } else if constexpr (this_isa == Isa::avx512) {  // No other can mask 16 bits.
    return widen_halves<From>(hn::MaskedLoad(hn::FirstN(HalfWords(), static_cast<std::size_t>(count)),
                                             HalfWords(), reinterpret_cast<const std::uint16_t*>(from)));
  } else if constexpr (lanes<T> == 1) {
    return count > 0 ? load_as<T>(from) : splat(T{});
  } else {
    if (count >= lanes<T>) return load_as<T>(from);
    // Put together in registers, as a load of several small stores would wait for them all.
    std::uint64_t four = 0;
    std::uint32_t two = 0;
    std::uint16_t one = 0;
    if ((count & 4) != 0) std::memcpy(&four, from, sizeof four);
    if ((count & 2) != 0) std::memcpy(&two, from + (count & 4), sizeof two);
    if ((count & 1) != 0) std::memcpy(&one, from + count - 1, sizeof one);
    const std::uint64_t rest = two | std::uint64_t{one} << 16 * (count & 2);
    const hn::Repartition<std::uint64_t, hn::Rebind<std::uint16_t, Tag<T>>> d;
    const auto words = (count & 4) != 0 ? hn::IfThenElse(hn::FirstN(d, 1), hn::Set(d, four), hn::Set(d, rest))
                                        : hn::IfThenElseZero(hn::FirstN(d, 1), hn::Set(d, rest));
    return widen_halves<From>(hn::BitCast(HalfWords(), words));
  }
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
