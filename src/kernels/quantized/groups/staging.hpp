#pragma once

#include "kernels/quantized/groups/chunk.hpp"
#include "kernels/quantized/rounding.hpp"
#include "kernels/shuffles.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

template <class Way>
class ChunkStager {
  using Multiplier = typename Way::Multiplier;
  using Chunk = StagedChunk<Way>;
  static constexpr int width = lanes<float>;
  static constexpr int groups = chunk_inputs / Way::group;
  static constexpr int word_vectors = chunk_steps / width;
  alignas(cache_line) static constexpr float zeros[chunk_inputs] = {};

 public:
  static void stage(const RowsToStage& rows) {
    const Format& format = format_of(rows.storage);
    const int bias = bias_of<Multiplier>(format);
    const Index whole = rows.inputs / chunk_inputs, chunks = ceil_div(rows.inputs, chunk_inputs);
    alignas(cache_line) float padded[chunk_inputs];
    if (whole < chunks) std::ranges::fill(padded, 0.0F);
    for (Index r = 0; r < rows.rows; ++r) {
      const auto* row = static_cast<const float*>(advance(rows.from, r * rows.from_stride));
      std::copy(row + whole * chunk_inputs, row + rows.inputs, padded);
      const auto values_of = [&](Index chunk) { return chunk < whole ? row + chunk * chunk_inputs : padded; };
      const auto staged = [&](Index chunk) -> Chunk& {
        return *static_cast<Chunk*>(advance(rows.to, r * rows.to_stride + chunk * rows.to_chunk_stride));
      };
      Ints largest = splat(0);
      for (Index chunk = 0; chunk < chunks; ++chunk)
        largest = hn::Max(largest, find_largest(values_of(chunk), staged(chunk).scales));
      const Unit unit(std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(Tag<std::int32_t>(), largest))));
      for (Index chunk = 0; chunk < chunks; ++chunk) {
        if (!unit.is_finite) std::ranges::fill(staged(chunk).scales, 0.0F);
        quantize(unit.is_finite ? values_of(chunk) : zeros, rows.from_stride, unit,
                 format.inputs_per_byte == 2, bias, staged(chunk));
      }
    }
  }

 private:
  /// Writes the largest magnitude of each group, and gives a vector with the largest of all in some lane. As
  /// integers, magnitudes keep their order and NaN is the largest.
  static HWY_INLINE Ints find_largest(const float* values, float* of_groups) {
    constexpr int together = std::min(groups, width);
    const auto larger = [](Ints a, Ints b) OARLOCK_INLINE_LAMBDA { return hn::Max(a, b); };
    Ints of_all = splat(0);
    for (int first = 0; first < groups; first += together) {
      Ints largest[together];
      for_each_constant<together>([&](auto group) OARLOCK_INLINE_LAMBDA {
        const float* from = values + (first + group) * Way::group;
        largest[group] = bits_of(hn::Abs(load(from)));
        OARLOCK_UNROLL
        for (int i = width; i < Way::group; i += width)
          largest[group] = larger(largest[group], bits_of(hn::Abs(load(from + i))));
      });
      reduce_each<std::int32_t>(largest, larger);
      FirstLanes<Tag<float>>(together).store(floats_from(largest[0]), of_groups + first);
      of_all = larger(of_all, largest[0]);
    }
    return of_all;
  }

  /// The chunk's scales hold the largest magnitudes until then.
  static HWY_INLINE void quantize(const float* values, Index next_row, const Unit& unit, bool interleaves,
                                  int bias, Chunk& chunk) {
    const hn::CappedTag<float, groups> each;
    float factors[groups];
    for (int first = 0; first < groups; first += static_cast<int>(hn::MaxLanes(each))) {
      const auto largest = hn::LoadU(each, chunk.scales + first) * hn::Set(each, unit.inverse);
      hn::StoreU(hn::Set(each, 127.0F) / hn::Max(largest, hn::Set(each, 0x1p-120F)), each, factors + first);
      hn::StoreU(largest / hn::Set(each, 127.0F), each, chunk.scales + first);
    }
    Ints starts[word_vectors], sums[word_vectors];
#pragma GCC unroll 4
    for (int i = 0; i < word_vectors; ++i) {
      Ints wide[4];
      for_each_constant<4>([&](auto part) OARLOCK_INLINE_LAMBDA {
        const int input =
            width == 1 && interleaves ? format_of(Storage::int4).step_of(i, part) : (4 * i + part) * width;
        if (part * width % 16 == 0) prefetch_to_l2(advance(values + input, next_row));
        wide[part] =
            hn::NearestInt(load(values + input) * splat(unit.inverse) * splat(factors[input / Way::group]));
      });
      const Ints words = interleaves ? evens_first(as_bytes(wide)) : as_bytes(wide);
      starts[i] = Multiplier::multiply_add(Multiplier::stage(words, chunk.words[0] + i * width, chunk_steps),
                                           splat(in_each_byte(bias)), splat(0));
      sums[i] = SmallBytes::total(SmallBytes::multiply_add(words, splat(in_each_byte(1)), splat(0)));
    }
    add_by_runs<Multiplier>(starts);
    add_by_runs<WordMultiplier>(sums);
    constexpr int together = std::min(Way::runs, width);
    const FirstLanes<Tag<float>> some(together);
    for (int first = 0; first < Way::runs; first += together) {
      some.store(floats_from(Multiplier::negated(starts[first / width])),
                 reinterpret_cast<float*>(chunk.starts + first));
      float scales[width] = {};
      for (int run = 0; run < together; ++run)
        scales[run] = chunk.scales[(first + run) * Way::run / Way::group];
      const Floats scale = groups == 1           ? splat(chunk.scales[0])
                           : groups == Way::runs ? some.load(chunk.scales + first)
                                                 : load(scales);
      some.store(hn::ConvertTo(Tag<float>(), sums[first / width]) * scale, chunk.sums + first);
    }
    chunk.unit = unit.value;
  }

  /// Of each eight bytes. With one lane, they were read in that order.
  static HWY_INLINE Ints evens_first(Ints words) {
#if HWY_TARGET == HWY_SCALAR
    return words;
#else
    alignas(16) static constexpr std::int32_t order[] = {0x06040200, 0x07050301, 0x0E0C0A08, 0x0F0D0B09};
    return hn::TableLookupBytes(words, hn::LoadDup128(Tag<std::int32_t>(), order));
#endif
  }

  /// From a sum for each word to one for each run, in the first lanes.
  template <class Adder, int Words = 1>
  static HWY_INLINE void add_by_runs(Ints (&sums)[word_vectors]) {
    if constexpr (4 * Words < Way::run) {
      constexpr int count = std::max(word_vectors / Words, 1);
#pragma GCC unroll 8
      for (int i = 0; i < count; i += 2) {
        const Ints low = sums[i], high = sums[std::min(i + 1, count - 1)];
#if HWY_TARGET == HWY_SCALAR
        sums[i / 2] = Adder::add(low, high);
#else
        const Tag<std::int32_t> d;
        sums[i / 2] = Adder::add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
#endif
      }
      add_by_runs<Adder, 2 * Words>(sums);
    }
  }
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
