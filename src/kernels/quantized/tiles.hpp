#pragma once

#include "kernels/formats/group_cursor.hpp"
#include "kernels/product/tile.hpp"
#include "kernels/quantized/multipliers.hpp"
#include "kernels/quantized/quantized.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// How a tile reads one integer storage for one way to multiply. A step is one word of integers.
template <Storage Kind, class Multiplier>
struct IntegerFormat : Multiplier {
  using Sum = std::int32_t;
  using Word = std::int32_t;
  static constexpr Format format = format_of(Kind);
  static constexpr int bits = format.bits;
  /// Bytes become 16-bit numbers, where a multiplier of bytes could saturate.
  static constexpr bool widens = bits == 8 && std::same_as<Multiplier, Shorts>;
  static constexpr int inputs_per_step = bits == 16 || widens ? 2 : 4;
  static constexpr int steps_per_line = format.steps_per_line / inputs_per_step;
  static constexpr int line_bytes = format.line_bytes();
  static constexpr bool has_every_width = false;

  /// What is added to each weight to make it unsigned. The sum's start takes it out again.
  static constexpr int bias = bits >= 8 && Multiplier::takes_signed_weights ? 0 : format.middle();
  static constexpr Word in_each_byte(int value) { return static_cast<Word>(0x01010101U * value); }

  struct Weights {
    template <int Step, class Last>
    HWY_INLINE Ints get(const Word* lane, int /*vector*/, const Last& /*panels are padded*/) const {
      if constexpr (widens) {
        return signed_pair<Step>(load(lane));
      } else if constexpr (bits >= 8) {
        return bias == 0 ? load(lane) : hn::Xor(load(lane), splat(in_each_byte(bias)));
      } else if constexpr (format.inputs_per_byte == 2 && this_isa != Isa::avx512) {
        // Both steps share the flip of the signs.
        const Ints fields = hn::Xor(load(lane), splat(in_each_byte(0x88)));
        return hn::And(logical_shift_right<4 * Step>(fields), splat(in_each_byte(0x0F)));
      } else {
        const Ints fields = IntegerCodec<Kind>::template quad<Step>(reinterpret_cast<const float*>(lane));
        const Ints mask = splat(in_each_byte(2 * bias - 1)), middle = splat(in_each_byte(bias));
#if HWY_TARGET == HWY_AVX3
        return Ints{_mm512_ternarylogic_epi32(fields.raw, mask.raw, middle.raw, 0x6A)};
#else
        return hn::Xor(hn::And(fields, mask), middle);
#endif
      }
    }
  };
};

/// One run over the whole depth. A staged row begins with its scale and the sum's start, if it needs either.
template <class Multiplier, class Result>
struct WholeRowFormat : IntegerFormat<Storage::int8, Multiplier> {
  using Base = IntegerFormat<Storage::int8, Multiplier>;
  using Output = Result;
  static constexpr int header_words = Base::bias != 0 || std::floating_point<Result> ? 2 : 0;
  static constexpr int usual_rows = usual_tile_rows(this_isa);
  static constexpr int max_rows = usual_rows;
  static constexpr int vectors_for(int rows) { return PaddedFormat<float>::vectors_for(rows); }

  template <int Vectors>
  struct Reader : Base::Weights {
    HWY_INLINE Reader(const Block& /*block*/, Index /*column*/) {}
    HWY_INLINE Index next_run(Index steps_left) const { return steps_left; }
  };

  template <int Rows, int Vectors>
  class Totals {
   public:
    HWY_INLINE explicit Totals(Cursors<Rows>& a) : first_row_(a.template at<float>(0)) {}

    HWY_INLINE void begin_run(Ints (&sums)[Rows][Vectors], Cursors<Rows>& a) const {
      for_each_constant<Base::bias != 0 ? Rows * Vectors : 0>([&](auto i) OARLOCK_INLINE_LAMBDA {
        sums[i / Vectors][i % Vectors] = broadcast(a.template at<std::int32_t>(i / Vectors) + 1);
      });
      a.move(header_words * sizeof(float));
    }
    HWY_INLINE void end_run(auto&... /*sums, a, reader and steps*/) const {}

    HWY_INLINE void store(Ints (&sums)[Rows][Vectors], const Block& block, Result* c, Index column,
                          const auto& last) const {
      Vec<Result> tile[Rows][Vectors];
      for_each_constant<Rows * Vectors>([&](auto i) OARLOCK_INLINE_LAMBDA {
        constexpr int r = i / Vectors, v = i % Vectors;
        if constexpr (std::integral<Result>) {
          tile[r][v] = Multiplier::total(sums[r][v]);
        } else {
          const auto* scales = static_cast<const float*>(block.groups->scales.entries) + column;
          tile[r][v] = hn::ConvertTo(Tag<float>(), Multiplier::total(sums[r][v])) *
                       load(scales + v * lanes<float>) *
                       splat(*static_cast<const float*>(advance(first_row_, r * block.a_row_stride)));
        }
      });
      store_tile(tile, block, c, column, last);
    }

   private:
    const float* first_row_;
  };
};

/// Runs within groups. A staged row is 32-bit words: its unit, and then for each run
///
///   the sum's start, the integers, their scale, their sum times that scale
template <Storage Kind, class Multiplier>
struct GroupFormat : IntegerFormat<Kind, Multiplier> {
  using Base = IntegerFormat<Kind, Multiplier>;
  using Base::bits, Base::inputs_per_step, typename Base::Word;
  using Output = float;

  static constexpr int words_per_run(int run) {
    return run / inputs_per_step * Multiplier::words_per_step + 3;
  }
  static Index row_bytes(Index inputs, int run) {
    return 4 * (1 + round_up(inputs, std::max(run, activation_group)) / run * words_per_run(run));
  }

  // Rows share the unpacking of the weights, so tiles are tall: 8 × 2 sums, 2 lines, their 2 words and 5 more
  // take 25 of 32 registers, and 4 × 2 take all 16. int16 has nothing to unpack.
  static constexpr int most_rows_to_spread = 4;
  static constexpr int usual_rows =
      this_isa == Isa::portable || bits == 16 ? usual_tile_rows(this_isa) : vector_registers / 4;
  static constexpr int max_rows = usual_rows;
  static constexpr int vectors_for(int rows) {
    if (this_isa == Isa::portable) return 1;
    // One row reads memory faster from four panels than from two, unless it has bits to unpack.
    if (this_isa == Isa::avx2 && rows == 1 && bits >= 8) return 8;
    if (bits == 16) return PaddedFormat<float>::vectors_for(rows);
    return rows <= (vector_registers == 32 ? 4 : 1) ? 4 : 2;
  }

  template <int Vectors>
  struct Reader : Base::Weights {
    HWY_INLINE Reader(const Block& block, Index column)
        : groups(*block.groups, column, block.panel_spacing), run(block.groups->run / inputs_per_step) {}

    HWY_INLINE Index next_run(Index steps_left) const { return std::min(steps_left, run); }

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
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
