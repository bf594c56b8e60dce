#pragma once

#include "kernels/quantized/groups/chunk.hpp"

// How a tile gets a weight's integers as bytes. `read<Step>` gives one step of a stretch of `inputs`, and
// `move` goes on to the next stretch.

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

inline constexpr int panel_vectors = panel_width / lanes<float>;

/// Where a strip's words lie for one chunk.
struct StripLines {
  const std::int32_t* first;
  Index panel_stride = 0;
  /// What to prefetch in the first panel, and for unpacked lines how far that moves at each run.
  const void* ahead = nullptr;
  Index pace = 0;

  HWY_INLINE const std::int32_t* of_vector(int vector) const {
    return static_cast<const std::int32_t*>(advance(first, vector / panel_vectors * panel_stride)) +
           vector % panel_vectors * lanes<float>;
  }
};

/// A weight as it is stored, taken apart in registers.
template <Storage Kind, class Multiplier>
struct PackedLines {
  static constexpr Format format = format_of(Kind);
  static constexpr int inputs = activation_group;
  static constexpr bool serves_many_rows = false;
  static constexpr int bias = bias_of<Multiplier>(format);
  static constexpr int quads = format.steps_per_line / 4;

  template <int Step>
  static HWY_INLINE Ints get(const StripLines& lines, int vector) {
    const std::int32_t* lane = lines.of_vector(vector) + Step / quads * format.words() * panel_width;
    if constexpr (format.bits == 8) {
      return bias == 0 ? load(lane) : hn::Xor(load(lane), splat(in_each_byte(bias)));
    } else if constexpr (format.has_levels()) {
      alignas(16) static constexpr Levels biased = [] {
        Levels levels = format.levels;
        for (std::int8_t& level : levels) level = static_cast<std::int8_t>(level + bias);
        return levels;
      }();
      return look_up_bytes(biased, codes<Step>(lane));
    } else if constexpr (8 % format.bits == 0 && this_isa != Isa::avx512) {
      // The steps of a word share the flip of the signs.
      const Ints fields = hn::Xor(load(lane), splat(in_each_byte(0xFF / (2 * bias - 1) * bias)));
      return hn::And(logical_shift_right<Step % quads * format.bits>(fields),
                     splat(in_each_byte(2 * bias - 1)));
    } else {
      const Ints mask = splat(in_each_byte(2 * bias - 1)), middle = splat(in_each_byte(bias));
#if HWY_TARGET == HWY_AVX3
      return Ints{_mm512_ternarylogic_epi32(codes<Step>(lane).raw, mask.raw, middle.raw, 0x6A)};
#else
      return hn::Xor(hn::And(codes<Step>(lane), mask), middle);
#endif
    }
  }

  /// The eight steps of a stretch take as many cache lines as an integer has bits.
  template <int Step, int Vectors>
  static HWY_INLINE void read(const StripLines& lines, Ints (&vectors)[Vectors]) {
    OARLOCK_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      vectors[v] = get<Step>(lines, v);
      if (Step * format.bits % 8 < format.bits && v % panel_vectors == 0)
        prefetch_to_l1(advance(lines.ahead,
                               v / panel_vectors * lines.panel_stride + Step * format.bits / 8 * cache_line));
    }
  }

  static HWY_INLINE void move(StripLines& lines) {
    lines.first += format.bits * panel_width;
    lines.ahead = advance(lines.ahead, format.bits * cache_line);
  }

 private:
  template <int Step>
  static HWY_INLINE Ints codes(const std::int32_t* lane) {
    return IntegerCodec<Kind>::template quad<Step % quads>(reinterpret_cast<const float*>(lane));
  }
};

/// A chunk that `unpack_chunk` wrote: the vectors of one step after another.
template <int Run, int Vectors>
struct UnpackedLines {
  static constexpr int inputs = Run;
  static constexpr bool serves_many_rows = true;

  template <int Step>
  static HWY_INLINE void read(const StripLines& lines, Ints (&vectors)[Vectors]) {
    OARLOCK_UNROLL
    for (int v = 0; v < Vectors; ++v) vectors[v] = load(lines.first + (Step * Vectors + v) * lanes<float>);
    if (Step == 0) prefetch(lines, 0);
  }

  static HWY_INLINE void move(StripLines& lines) {
    // Only a few rows go faster than a line a run.
    for (Index at = cache_line; HWY_UNLIKELY(at < lines.pace); at += cache_line) prefetch(lines, at);
    lines.first += Run / 4 * Vectors * lanes<float>;
    lines.ahead = advance(lines.ahead, lines.pace);
  }

 private:
  static HWY_INLINE void prefetch(const StripLines& lines, Index at) {
    OARLOCK_UNROLL
    for (int v = 0; v < Vectors; v += panel_vectors)
      prefetch_to_l2(advance(lines.ahead, v / panel_vectors * lines.panel_stride + at));
  }
};

/// Writes whole lines, and zeros up to the end of a run.
template <Storage Kind, class Multiplier, int Vectors>
void unpack_chunk(StripLines lines, Index inputs, std::int32_t* to) {
  using Lines = PackedLines<Kind, Multiplier>;
  constexpr int step_words = Vectors * lanes<float>;
  std::int32_t* const end = to + round_up(inputs, activation_group) / 4 * step_words;
  for (; inputs > 0; inputs -= Lines::format.steps_per_line) {
    Ints words[Lines::quads][Vectors];
    for_each_constant<Lines::quads * Vectors>([&](auto i) OARLOCK_INLINE_LAMBDA {
      words[i % Lines::quads][i / Lines::quads] =
          Lines::template get<i % Lines::quads>(lines, i / Lines::quads);
    });
    for_each_constant<Lines::quads * Vectors>(
        [&](auto i) OARLOCK_INLINE_LAMBDA { store(words[i / Vectors][i % Vectors], to + i * lanes<float>); });
    lines.first += Lines::format.words() * panel_width;
    to += Lines::quads * step_words;
  }
  std::fill(to, end, 0);
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
