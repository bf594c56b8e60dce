#pragma once

#include "kernels/product/group_cursor.hpp"
#include "kernels/product/tile.hpp"
#include "kernels/quantized/multipliers.hpp"
#include "kernels/quantized/quantized.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// The tile's format for one integer storage and one way to multiply it.
template <Storage Kind, class Multiplier>
struct QuantizedFormat : Multiplier {
  using Sum = std::int32_t;
  using Word = std::int32_t;
  using Output = float;
  static constexpr int bits = format_of(Kind).bits;
  static constexpr int inputs_per_step = StagedForm{Kind}.inputs_per_step();
  static constexpr int steps_per_line = format_of(Kind).steps_per_line / inputs_per_step;
  static constexpr int line_bytes = format_of(Kind).line_bytes;
  static constexpr bool has_every_width = false;

  static constexpr int most_rows_to_spread = 4;
  static constexpr int usual_rows = quantized_tile_rows(this_isa, Kind);
  static constexpr int max_rows = usual_rows;
  static constexpr int vectors_for(int rows) { return quantized_tile_vectors(this_isa, Kind, rows); }

  /// What is added to each weight to make it unsigned. The sum's start takes it out again.
  static constexpr int bias = bits >= 8 && Multiplier::takes_signed_weights ? 0 : format_of(Kind).middle();
  static constexpr Word in_each_byte(int value) { return static_cast<Word>(0x01010101U * value); }

  /// Which of a run's inputs is in a byte of a step. A byte of int4 holds two neighbours.
  static constexpr int input_at(int step, int byte) {
    return bits == 4 ? step / 2 * 8 + byte * 2 + step % 2 : step * 4 + byte;
  }

  template <int Vectors>
  struct Reader {
    HWY_INLINE Reader(const Block& block, Index column)
        : groups(*block.groups, column, block.panel_spacing), run(block.groups->run / inputs_per_step) {}

    HWY_INLINE Index next_run(Index steps_left) const { return std::min(steps_left, run); }

    template <int Step, class Last>
    HWY_INLINE Ints get(const Word* lane, int /*vector*/, const Last& /*panels are padded*/) const {
      if constexpr (bits == 4 && this_isa != Isa::avx512) {  // Both steps share the flip of the signs.
        const Ints fields = hn::Xor(load(lane), splat(in_each_byte(0x88)));
        return hn::And(logical_shift_right<4 * Step>(fields), splat(in_each_byte(0x0F)));
      }
      if constexpr (bits == 4) return biased(logical_shift_right<4 * Step>(load(lane)));
      if constexpr (bits == 6) return biased(SixBitCodec::bytes<Step>(reinterpret_cast<const float*>(lane)));
      return bias == 0 ? load(lane) : hn::Xor(load(lane), splat(in_each_byte(bias)));
    }

    GroupCursor groups;
    Index run;
  };

  /// The f32 sums. A run touches each once, so they stay in the L1 cache and leave the registers to integers.
  template <int Rows, int Vectors>
  class Totals {
   public:
    HWY_INLINE explicit Totals(Cursors<Rows>& a) : first_row_(a.template at<float>(0)) {
      for_each_sum([&](auto r, auto v) OARLOCK_INLINE_LAMBDA { totals_[r][v] = splat(0.0F); });
      a.move(sizeof(float));
    }

    HWY_INLINE void begin_run(Ints (&sums)[Rows][Vectors], Cursors<Rows>& a) {
      asm("" : "+m"(totals_));
      for_each_constant<Rows>([&](auto r) OARLOCK_INLINE_LAMBDA {
        const Ints start = broadcast(a.template at<Word>(r));
        for_each_constant<Vectors>([&](auto v) OARLOCK_INLINE_LAMBDA { sums[r][v] = start; });
      });
      a.move(sizeof(Word));
    }

    HWY_INLINE void end_run(Ints (&sums)[Rows][Vectors], Cursors<Rows>& a, Reader<Vectors>& reader,
                            Index steps) {
      asm("" : "+m"(totals_));
      a.move((reader.run - steps) * Multiplier::words_per_step * Index{sizeof(Word)});
      Floats scales[Vectors];
      reader.groups.read_scales(scales);
      const auto with_run = [&](auto r, auto v, Floats scale) OARLOCK_INLINE_LAMBDA {
        return fma(hn::ConvertTo(Tag<float>(), Multiplier::total(sums[r][v])), scales[v] * scale,
                   totals_[r][v]);
      };
      // With registers to spare, one pass over the totals adds both the run and its offsets.
      constexpr bool has_one_pass = registers_of(this_isa) == 32;
      const auto is_shifted = [&]() OARLOCK_INLINE_LAMBDA { return bits <= 8 && reader.groups.is_shifted(); };
      if (!has_one_pass || !is_shifted()) {
        update_totals(a, [&](auto r, auto v, Floats scale, Floats /*sum*/)
                             OARLOCK_INLINE_LAMBDA { return with_run(r, v, scale); });
      }
      if (is_shifted()) {
        Floats points[Vectors];
        Floats offsets[Vectors];
        reader.groups.read_shifts(Kind, points, offsets);
        OARLOCK_UNROLL
        for (int v = 0; v < Vectors; ++v) offsets[v] = fma(hn::Neg(points[v]), scales[v], offsets[v]);
        asm("" : "+m"(totals_));
        update_totals(a, [&](auto r, auto v, Floats scale, Floats sum) OARLOCK_INLINE_LAMBDA {
          return fma(sum, offsets[v], has_one_pass ? with_run(r, v, scale) : totals_[r][v]);
        });
      }
      a.move(2 * sizeof(float));
      reader.groups.move(steps * inputs_per_step);
    }

    template <class Last>
    HWY_INLINE void store(Ints (&)[Rows][Vectors], const Block& block, float* c, Index column,
                          const Last& last) {
      constexpr int together =
          Rows <= most_rows_to_spread ? std::min(Vectors, panel_columns<float> / lanes<float>) : Vectors;
      for_each_constant<Vectors / together>([&](auto part) OARLOCK_INLINE_LAMBDA {
        Floats tile[Rows][together];
        for_each_constant<Rows>([&](auto r) OARLOCK_INLINE_LAMBDA {
          const Floats unit = splat(*static_cast<const float*>(advance(first_row_, r * block.a_row_stride)));
          for_each_constant<together>(
              [&](auto v) OARLOCK_INLINE_LAMBDA { tile[r][v] = totals_[r][part * together + v] * unit; });
        });
        const Index offset = part * block.panel_spacing * panel_columns<float>;
        store_tile(tile, block, c + offset, column + offset, last);
      });
    }

   private:
    template <class Body>
    static HWY_INLINE void for_each_sum(const Body& body) {
      for_each_constant<Rows>([&](auto r) OARLOCK_INLINE_LAMBDA {
        for_each_constant<Vectors>([&](auto v) OARLOCK_INLINE_LAMBDA { body(r, v); });
      });
    }

    /// Each total becomes `update(row, vector, the row's scale, the row's sum)`.
    template <class Update>
    HWY_INLINE void update_totals(Cursors<Rows>& a, const Update& update) {
      for_each_constant<Rows>([&](auto r) OARLOCK_INLINE_LAMBDA {
        const float* numbers = a.template at<float>(r);
        const Floats scale = splat(numbers[0]), sum = splat(numbers[1]);
        for_each_constant<Vectors>([&](auto v)
                                       OARLOCK_INLINE_LAMBDA { totals_[r][v] = update(r, v, scale, sum); });
      });
    }

    Floats totals_[Rows][Vectors];
    const float* first_row_;
  };

 private:
  static HWY_INLINE Ints biased(Ints fields) {
    const Ints mask = splat(in_each_byte(2 * bias - 1));
    const Ints middle = splat(in_each_byte(bias));
#if HWY_TARGET == HWY_AVX3
    return Ints{_mm512_ternarylogic_epi32(fields.raw, mask.raw, middle.raw, 0x6A)};
#else
    return hn::Xor(hn::And(fields, mask), middle);
#endif
  }
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
