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

#include "core/arithmetic.hpp"

#define OARLOCK_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
inline constexpr int lanes = static_cast<int>(hn::MaxLanes(Tag<T>()));

inline constexpr int vector_registers = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SCALAR ? 16 : 32;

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

/// Loads and stores of the first few lanes, which never touch the memory of the others. Other lanes load as
/// 0.
template <class D>
class FirstLanes {
  using T = hn::TFromD<D>;
  static_assert(sizeof(T) >= 4, "AVX2 has masked moves only for 32 and 64 bits");

 public:
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  HWY_INLINE explicit FirstLanes(Index count) : mask_(hn::FirstN(D(), static_cast<size_t>(count))) {}
  HWY_INLINE hn::Vec<D> load(const T* from) const { return hn::MaskedLoad(mask_, D(), from); }
  HWY_INLINE void store(hn::Vec<D> value, T* to) const { hn::BlendedStore(value, mask_, D(), to); }

 private:
  hn::Mask<D> mask_;
#else
  HWY_INLINE explicit FirstLanes(Index count) : count_(count) {}
  HWY_INLINE hn::Vec<D> load(const T* from) const {
    if (count_ >= width) return hn::LoadU(D(), from);
    T copy[width] = {};
    for (int lane = 0; lane < width - 1; ++lane) copy[lane] = lane < count_ ? from[lane] : T{};
    return hn::LoadU(D(), copy);
  }
  HWY_INLINE void store(hn::Vec<D> value, T* to) const {
    if (count_ >= width) return hn::StoreU(value, D(), to);
    T copy[width];
    hn::StoreU(value, D(), copy);
    for (int lane = 0; lane < width - 1; ++lane) {
      if (lane < count_) to[lane] = copy[lane];
    }
  }

 private:
  static constexpr int width = static_cast<int>(hn::MaxLanes(D()));
  Index count_;
#endif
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
