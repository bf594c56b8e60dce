#pragma once

#include "kernels/formats/codecs.hpp"

// The ways to add the products of a word of activations and a word of weights to a sum, in each lane. All are
// exact, modulo 2³². They are assembly because Highway lacks them, because the compiler is not told that the
// CPU has dot products, and because g++ would otherwise reorder the additions and spill the sums.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

HWY_INLINE Ints broadcast(const std::int32_t* word) {
#if HWY_TARGET == HWY_AVX2
  // On AMD the integer form takes an arithmetic unit too.
  Ints words;
  asm("vbroadcastss %1, %0" : "=v"(words.raw) : "m"(*word));
  return words;
#else
  return splat(*word);
#endif
}

/// Bytes `First` and `First + 2` of each lane, as two 16-bit numbers.
template <int First>
HWY_INLINE Ints unsigned_pair(Ints bytes) {
  return hn::And(logical_shift_right<8 * First>(bytes), splat(0x00FF00FF));
}

template <int First>
HWY_INLINE Ints signed_pair(Ints bytes) {
#if HWY_TARGET == HWY_SCALAR
  const Ints biased = hn::Xor(unsigned_pair<First>(bytes), splat(0x00800080)) + splat(0x7F807F80);
  return hn::Xor(biased, splat(static_cast<std::int32_t>(0x80008000)));
#else
  const auto halves = hn::BitCast(Tag<std::int16_t>(), bytes);
  return hn::BitCast(Tag<std::int32_t>(), hn::ShiftRight<8>(First == 0 ? hn::ShiftLeft<8>(halves) : halves));
#endif
}

constexpr std::int32_t in_each_byte(int value) {
  return static_cast<std::int32_t>(0x01010101U * static_cast<unsigned>(value));
}

/// What most multipliers are like.
struct WordMultiplier {
  /// The words that are staged for one of activations. They lie `spacing` apart.
  static constexpr int parts = 1;
  /// Whether a byte of weights may be negative.
  static constexpr bool takes_signed_weights = true;

  static HWY_INLINE Ints left(const std::int32_t* word, Index /*spacing*/ = 0) { return broadcast(word); }
  /// Stores the parts of a vector of words, and gives their `left`.
  static HWY_INLINE Ints stage(Ints words, std::int32_t* to, Index /*spacing*/) {
    store(words, to);
    return words;
  }
  static HWY_INLINE Ints add(Ints sum, Ints other) { return sum + other; }
  static HWY_INLINE Ints negated(Ints sum) { return splat(0) - sum; }
  /// Left to itself g++ keeps each sum in two types, and copies it at every step.
  static HWY_INLINE Ints total(Ints sum) {
    keep_in_register(sum);
    return sum;
  }
  /// `onto` plus the total of a sum that fits 16 bits, times a scale that has been through `spread`.
  static HWY_INLINE Ints add_scaled(Ints sum, Ints scale, Ints onto) { return onto + sum * scale; }
  static HWY_INLINE Ints spread(Ints scale) { return scale; }
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

#if HWY_TARGET == HWY_AVX3
#define OARLOCK_VNNI ""
#else
#define OARLOCK_VNNI "%{vex%} "
#endif

struct FusedShorts : WordMultiplier {
  static HWY_INLINE Ints multiply_add(Ints a, Ints b, Ints sum) {
    asm volatile(OARLOCK_VNNI "vpdpwssd %1, %2, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

struct FusedBytes : WordMultiplier {
  static constexpr bool takes_signed_weights = false;
  static HWY_INLINE Ints multiply_add(Ints a, Ints b, Ints sum) {
    asm volatile(OARLOCK_VNNI "vpdpbusd %1, %2, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
  static HWY_INLINE Ints add_scaled(Ints sum, Ints scale, Ints onto) {
    return FusedShorts::multiply_add(scale, sum, onto);
  }
  static HWY_INLINE Ints spread(Ints scale) { return hn::And(scale, splat(0xFFFF)); }
};

/// For activations that are unsigned.
struct FusedUnsignedBytes : WordMultiplier {
  static HWY_INLINE Ints multiply_add(Ints a, Ints b, Ints sum) {
    return FusedBytes::multiply_add(b, a, sum);
  }
};

struct Shorts : WordMultiplier {
  static HWY_INLINE Ints multiply_add(Ints a, Ints b, Ints sum) {
    Ints products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

/// For weights of at most six bits. A lane holds two 16-bit sums, which a run cannot overflow.
struct SmallBytes : WordMultiplier {
  static constexpr bool takes_signed_weights = false;
  static HWY_INLINE Ints multiply_add(Ints a, Ints b, Ints sum) {
    Ints pairs;
    asm("vpmaddubsw %2, %3, %1\n\tvpaddw %1, %0, %0"
        : "+v"(sum.raw), "=&v"(pairs.raw)
        : "v"(a.raw), "v"(b.raw));
    return sum;
  }
  static HWY_INLINE Ints add(Ints sums, Ints others) {
    const Tag<std::int16_t> shorts;
    return hn::BitCast(Tag<std::int32_t>(), hn::BitCast(shorts, sums) + hn::BitCast(shorts, others));
  }
  static HWY_INLINE Ints add_scaled(Ints sums, Ints scale, Ints onto) {
    return Shorts::multiply_add(scale, sums, onto);
  }
  static HWY_INLINE Ints spread(Ints scale) {
    return hn::Or(hn::And(scale, splat(0xFFFF)), hn::ShiftLeft<16>(scale));
  }
  static HWY_INLINE Ints negated(Ints sums) {
    return hn::BitCast(Tag<std::int32_t>(), hn::Neg(hn::BitCast(Tag<std::int16_t>(), sums)));
  }
  static HWY_INLINE Ints total(Ints sums) {
    asm("vpmaddwd %1, %0, %0" : "+v"(sums.raw) : "v"(splat(0x10001).raw));
    return sums;
  }
};

/// Whole bytes would saturate a pair's sum. So this multiplies |a| by w or by its complement, -w - 1, and the
/// sum's start makes up for the ones.
struct Bytes : WordMultiplier {
  static constexpr int parts = 2;
  struct Left {
    Ints magnitudes, signs;
  };

  static HWY_INLINE Left left(const std::int32_t* word, Index spacing) {
    return {broadcast(word), broadcast(word + spacing)};
  }
  static HWY_INLINE Left stage(Ints words, std::int32_t* to, Index spacing) {
    const auto bytes = hn::BitCast(Tag<std::int8_t>(), words);
    const Left staged{hn::BitCast(Tag<std::int32_t>(), hn::Abs(bytes)),
                      hn::BitCast(Tag<std::int32_t>(), hn::BroadcastSignBit(bytes))};
    store(staged.magnitudes, to);
    store(staged.signs, to + spacing);
    return staged;
  }
  static HWY_INLINE Ints multiply_add(const Left& a, Ints b, Ints sum) {
    Ints products;
    asm("vxorps %3, %4, %1\n\tvpmaddubsw %1, %2, %1\n\tvpmaddwd %5, %1, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"(a.magnitudes.raw), "v"(a.signs.raw), "v"(b.raw), "v"(splat(0x10001).raw));
    return sum;
  }
};

#elif HWY_TARGET == HWY_NEON

struct FusedBytes : WordMultiplier {
  static HWY_INLINE Ints multiply_add(Ints a, Ints b, Ints sum) {
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
    return sum;
  }
};

struct FusedUnsignedBytes : WordMultiplier {
  static constexpr bool takes_signed_weights = false;
  static HWY_INLINE Ints multiply_add(Ints a, Ints b, Ints sum) {
    asm(".arch armv8.2-a+dotprod\n\tudot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
    return sum;
  }
};

struct Shorts : WordMultiplier {
  static HWY_INLINE Ints multiply_add(Ints a, Ints b, Ints sum) {
    const int16x8_t pair = vreinterpretq_s16_s32(a.raw);
    // The rows of a tile share the narrowing.
    return Ints(vmlal_laneq_s16(vmlal_laneq_s16(sum.raw, vmovn_s32(b.raw), pair, 0), vshrn_n_s32(b.raw, 16),
                                pair, 1));
  }
};
using FusedShorts = Shorts;

/// Activations lie within ±127, so a pair's sum fits in 16 bits.
struct Bytes : WordMultiplier {
  static HWY_INLINE Ints multiply_add(Ints a, Ints b, Ints sum) {
    // While activations are being staged, each lane of a has a word of its own.
    const auto pairs = [](Ints words) OARLOCK_INLINE_LAMBDA {
      const uint32x4_t bits = vreinterpretq_u32_s32(words.raw);
      return int8x8x2_t{{vreinterpret_s8_u16(vmovn_u32(bits)), vreinterpret_s8_u16(vshrn_n_u32(bits, 16))}};
    };
    const int8x8x2_t x = pairs(a), w = pairs(b);
    const int16x8_t products = vmlal_s8(vmull_s8(x.val[0], w.val[0]), x.val[1], w.val[1]);
    return Ints(vpadalq_s16(sum.raw, products));
  }
};
using SmallBytes = Bytes;

#else

template <class Part>
struct Parts : WordMultiplier {
  static HWY_INLINE Ints multiply_add(Ints a, Ints b, Ints sum) {
    for (unsigned shift = 0; shift < 32; shift += 8 * sizeof(Part))
      sum = sum + splat(static_cast<Part>(a.raw >> shift) * static_cast<Part>(b.raw >> shift));
    return sum;
  }
};
using Shorts = Parts<std::int16_t>;
using Bytes = Parts<std::int8_t>;
using SmallBytes = Bytes;

#endif

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
