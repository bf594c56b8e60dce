#pragma once

// What every kernel builds on: Highway for the one instruction set that this compilation is for, and the few
// operations that it lacks. Kernels sit between HWY_BEFORE_NAMESPACE() and HWY_AFTER_NAMESPACE(), in the
// namespace oarlock::kernels::OARLOCK_ISA. Only that stretch uses the instruction set, so inline functions of
// other headers, which the linker may share with the rest of the program, never do. The portable build has
// one lane.

#include <hwy/highway.h>

#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "kernels/product/geometry.hpp"

#define OARLOCK_UNROLL _Pragma("GCC unroll 32")
#define OARLOCK_INLINE_LAMBDA __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
inline constexpr int lanes = static_cast<int>(hn::MaxLanes(Tag<T>()));

inline constexpr Isa this_isa = Isa::OARLOCK_ISA;
inline constexpr int vector_registers = registers_of(this_isa);
static_assert(lanes<float> == lanes_of(this_isa, sizeof(float)));

/// Calls `body` with each of 0 to Count - 1 as a constant.
template <int Count, class Body>
HWY_INLINE constexpr void for_each_constant(const Body& body) {
  if constexpr (Count > 0) {
    for_each_constant<Count - 1>(body);
    body(std::integral_constant<int, Count - 1>());
  }
}

template <class T>
HWY_INLINE Vec<T> splat(T value) {
  return hn::Set(Tag<T>(), value);
}

template <class T>
HWY_INLINE Vec<T> load(const T* from) {
  return hn::LoadU(Tag<T>(), from);
}

template <class T>
HWY_INLINE void store(Vec<T> value, T* to) {
  hn::StoreU(value, Tag<T>(), to);
}

/// a·b + c with one rounding, which Highway does not promise on the portable target.
template <class V>
HWY_INLINE V fma(V a, V b, V c) {
#if HWY_TARGET == HWY_SCALAR
  return V(std::fma(a.raw, b.raw, c.raw));
#else
  return hn::MulAdd(a, b, c);
#endif
}

/// Stores fewer lanes than all: a half, a quarter and so on.
template <class D>
HWY_INLINE void store_in_pieces([[maybe_unused]] hn::Vec<D> value, [[maybe_unused]] hn::TFromD<D>* to,
                                [[maybe_unused]] Index count) {
  if constexpr (hn::MaxLanes(D()) > 1) {
    using Half = hn::Half<D>;
    constexpr Index half = hn::MaxLanes(Half());
    hn::Vec<Half> rest = LowerHalf(Half(), value);
    if ((count & half) != 0) {
      hn::StoreU(std::exchange(rest, UpperHalf(Half(), value)), Half(), to);
      to += half;
    }
    store_in_pieces<Half>(rest, to, count);
  }
}

/// Loads and stores of the first few lanes, which never touch the memory of the others. Other lanes load as
/// 0.
template <class D>
class FirstLanes {
  using T = hn::TFromD<D>;
  static constexpr int width = static_cast<int>(hn::MaxLanes(D()));
  static_assert(sizeof(T) >= 4, "AVX2 has masked moves only for 32 and 64 bits");

 public:
  HWY_INLINE explicit FirstLanes(Index count)
      : count_(count), mask_(hn::FirstN(D(), static_cast<size_t>(count))) {}

  HWY_INLINE hn::Vec<D> load(const T* from) const {
    if constexpr (this_isa == Isa::avx512 || this_isa == Isa::avx2) return hn::MaskedLoad(mask_, D(), from);
    if (count_ >= width) return hn::LoadU(D(), from);
    T copy[width] = {};
    for (int lane = 0; lane < width - 1; ++lane) copy[lane] = lane < count_ ? from[lane] : T{};
    return hn::LoadU(D(), copy);
  }

  HWY_INLINE void store(hn::Vec<D> value, T* to) const {
    // AVX2's masked store takes a dozen cycles on AMD.
    if constexpr (this_isa == Isa::avx512) {
      hn::BlendedStore(value, mask_, D(), to);
    } else if (count_ >= width) {
      hn::StoreU(value, D(), to);
    } else {
      store_in_pieces<D>(value, to, count_);
    }
  }

 private:
  Index count_;
  hn::Mask<D> mask_;
};

/// Stands in for `FirstLanes` where a vector is whole.
template <class T>
struct AllLanes {
  HWY_INLINE explicit AllLanes(Index /*count*/ = 0) {}
  HWY_INLINE Vec<T> load(const T* from) const { return hn::LoadU(Tag<T>(), from); }
  HWY_INLINE void store(Vec<T> value, T* to) const { hn::StoreU(value, Tag<T>(), to); }
};

/// Stops the compiler from loading a value again for each use, as an operand in memory.
template <class V>
HWY_INLINE void keep_in_register([[maybe_unused]] V& value) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  asm("" : "+v"(value.raw));
#endif
}

HWY_INLINE void prefetch_to_l1(const void* address) { __builtin_prefetch(address, 0, 3); }
HWY_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
