#pragma once

#include "kernels/quantized/groups/lines.hpp"
#include "kernels/quantized/groups/scales.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// Adds one chunk's products to the totals of Rows × Vectors.
template <class Way, class Lines, class Scales, int Rows, int Vectors>
class ChunkTile {
  using Multiplier = typename Way::Multiplier;
  using Chunk = StagedChunk<Way>;
  /// From run to run. Those that the registers cannot hold are touched too seldom to matter.
  using Carried = RunScale<Way>;
  static constexpr int count = Rows * Vectors;
  static constexpr int runs_in_stretch = Lines::inputs / Way::run;
  static constexpr int steps = Way::run / 4;
  static constexpr bool scales_at_once = Way::scaling == Scaling::at_once;
  /// One row keeps memory busy by adding its offsets as it goes. More have no registers for that until the
  /// end.
  static constexpr bool keeps_totals = scales_at_once || Rows == 1;

 public:
  static void add(const Chunk* rows, const StripLines& first_lines, const Scales& first_scales, Index runs,
                  Floats* totals) {
    StripLines lines = first_lines;
    Scales scales = first_scales;
    typename Scales::Factors factors;
    Floats tile[count];
    Carried carried[count];
    const auto load_totals = [&]() OARLOCK_INLINE_LAMBDA {
      scales.read_factors(factors);
      OARLOCK_UNROLL
      for (int i = 0; i < count; ++i) tile[i] = totals[i];
    };
    if (keeps_totals) load_totals();
    OARLOCK_UNROLL
    for (Carried& sum : carried) sum = hn::Zero(hn::DFromV<Carried>());

    for (Index first = 0; first < runs; first += runs_in_stretch, Lines::move(lines)) {
      for_each_constant<runs_in_stretch>([&](auto part) OARLOCK_INLINE_LAMBDA {
        const Index run = first + part;
        Ints sums[count];
        OARLOCK_UNROLL
        for (int i = 0; i < count; ++i)
          sums[i] = i % Vectors == 0 ? broadcast(rows[i / Vectors].starts + run) : sums[i - 1];
        for_each_constant<steps>([&](auto step) OARLOCK_INLINE_LAMBDA {
          Ints right[Vectors];
          Lines::template read<part * steps + step>(lines, right);
          add_step(rows->words[0] + run * steps + step, right, sums);
          if constexpr (Lines::serves_many_rows) prefetch_next_rows<step>(rows, run);
        });
        end_run(rows, scales, run, sums, carried, tile);
        if (keeps_totals && scales.is_shifted()) add_offsets(rows, scales, factors, run, tile);
        scales.move();
      });
    }

    if constexpr (!keeps_totals) {
      scales = first_scales;
      load_totals();
      for (Index run = scales.is_shifted() ? 0 : runs; run < runs; ++run, scales.move())
        add_offsets(rows, scales, factors, run, tile);
    }
    OARLOCK_UNROLL
    for (int i = 0; i < count; ++i) {
      if constexpr (!scales_at_once)
        tile[i] = fma(as_floats(carried[i]),
                      factors.of_scales[i % Vectors] * splat(rows[i / Vectors].scales[0]), tile[i]);
      totals[i] = tile[i];
    }
  }

 private:
  static HWY_INLINE void add_step(const std::int32_t* word, const Ints (&right)[Vectors],
                                  Ints (&sums)[count]) {
    OARLOCK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const auto left = Multiplier::left(
          static_cast<const std::int32_t*>(advance(word, r * Index{sizeof(Chunk)})), chunk_steps);
      OARLOCK_UNROLL
      for (int v = 0; v < Vectors; ++v)
        sums[r * Vectors + v] = Multiplier::multiply_add(left, right[v], sums[r * Vectors + v]);
    }
  }

  template <int Step>
  static HWY_INLINE void prefetch_next_rows(const Chunk* rows, Index run) {
    constexpr Index in_each_run = Rows * sizeof(Chunk) / Way::runs;
    if (Step * cache_line < in_each_run)
      prefetch_to_l1(advance(rows + Rows, run * in_each_run + Step * cache_line));
  }

  static HWY_INLINE Floats as_floats(Floats sums) { return sums; }
  static HWY_INLINE Floats as_floats(Ints sums) {
    return hn::ConvertTo(Tag<float>(), WordMultiplier::total(sums));
  }

  static HWY_INLINE void end_run(const Chunk* rows, const Scales& scales, Index run,
                                 const Ints (&sums)[count], Carried (&carried)[count],
                                 Floats (&totals)[count]) {
    Carried scale[Vectors];
    scales.read_scales(scale);
    OARLOCK_UNROLL
    for (int i = 0; i < count; ++i) {
      if constexpr (Way::scaling == Scaling::in_integers) {
        carried[i] = Multiplier::add_scaled(sums[i], scale[i % Vectors], carried[i]);
      } else if constexpr (scales_at_once) {
        const float of_row =
            rows[i / Vectors].scales[static_cast<std::size_t>(run) / (activation_group / Way::run)];
        totals[i] = fma(as_floats(Multiplier::total(sums[i])), scale[i % Vectors] * splat(of_row), totals[i]);
      } else {
        carried[i] = fma(as_floats(Multiplier::total(sums[i])), scale[i % Vectors], carried[i]);
      }
    }
  }

  static HWY_INLINE void add_offsets(const Chunk* rows, const Scales& scales,
                                     const typename Scales::Factors& factors, Index run,
                                     Floats (&totals)[count]) {
    Floats offsets[Vectors];
    scales.read_offsets(factors, offsets);
    OARLOCK_UNROLL
    for (int i = 0; i < count; ++i)
      totals[i] = fma(splat(rows[i / Vectors].sums[run]), offsets[i % Vectors], totals[i]);
  }
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
