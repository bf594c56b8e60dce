#pragma once

#include "kernels/formats/group_cursor.hpp"
#include "kernels/product/tile.hpp"
#include "kernels/quantized/multipliers.hpp"
#include "kernels/quantized/quantized.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {

/// How a tile reads int8 or int16 for one way to multiply, in one run over a block. A step is a word of
/// integers.
template <Storage Kind, class Multiplier>
struct IntegerFormat : Multiplier {
  using Sum = std::int32_t;
  using Word = std::int32_t;
  static constexpr Format format = format_of(Kind);
  /// Bytes become 16-bit numbers, where a multiplier of bytes could saturate.
  static constexpr bool widens = format.bits == 8 && std::same_as<Multiplier, Shorts>;
  static constexpr int inputs_per_step = format.bits == 16 || widens ? 2 : 4;
  static constexpr int steps_per_line = format.steps_per_line / inputs_per_step;
  static constexpr int line_bytes = format.line_bytes();
  static constexpr bool has_every_width = false;
  static constexpr int usual_rows = usual_tile_rows(this_isa);
  static constexpr int max_rows = usual_rows;
  static constexpr int vectors_for(int rows) { return PaddedFormat<float>::vectors_for(rows); }

  /// What is added to each weight to make it unsigned. The sum's start takes it out again.
  static constexpr int bias = Multiplier::takes_signed_weights ? 0 : format.middle();

  template <int Vectors>
  struct Reader {
    HWY_INLINE Reader(const Block& /*block*/, Index /*column*/) {}
    HWY_INLINE Index next_run(Index steps_left) const { return steps_left; }

    template <int Step, class Last>
    HWY_INLINE Ints get(const Word* lane, int /*vector*/, const Last& /*panels are padded*/) const {
      if constexpr (widens) return signed_pair<Step>(load(lane));
      return bias == 0 ? load(lane) : hn::Xor(load(lane), splat(in_each_byte(bias)));
    }
  };
};

/// A staged row begins with its scale and the sum's start, if it needs either.
template <class Multiplier, class Result>
struct WholeRowFormat : IntegerFormat<Storage::int8, Multiplier> {
  using Base = IntegerFormat<Storage::int8, Multiplier>;
  using Output = Result;
  static constexpr int header_words = Base::bias != 0 || std::floating_point<Result> ? 2 : 0;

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

/// A block of a staged row begins with its unit and its scale.
template <class Multiplier>
struct Int16Format : IntegerFormat<Storage::int16, Multiplier> {
  using Output = float;
  static constexpr int header_words = 2;

  /// One row reads memory faster from four panels than from two.
  static constexpr int vectors_for(int rows) {
    return this_isa == Isa::avx2 && rows == 1 ? 8 : PaddedFormat<float>::vectors_for(rows);
  }

  template <int Rows, int Vectors>
  class Totals {
   public:
    HWY_INLINE explicit Totals(Cursors<Rows>& a) : first_row_(a.template at<float>(0)) {
      a.move(header_words * sizeof(float));
    }
    HWY_INLINE void begin_run(auto&... /*sums and a*/) const {}
    HWY_INLINE void end_run(auto&... /*sums, a, reader and steps*/) const {}

    HWY_INLINE void store(Ints (&sums)[Rows][Vectors], const Block& block, float* c, Index column,
                          const auto& last) const {
      const GroupCursor groups(*block.groups, column);
      groups.prefetch_entries<ScaleType::f32, Vectors>(block.groups->scales);
      Floats tile[Rows][Vectors];
      for_each_constant<Vectors>([&](auto v) OARLOCK_INLINE_LAMBDA {
        const Floats scales = groups.entries<ScaleType::f32>(block.groups->scales, v);
        for_each_constant<Rows>([&](auto r) OARLOCK_INLINE_LAMBDA {
          const auto* header = static_cast<const float*>(advance(first_row_, r * block.a_row_stride));
          const Floats sum = hn::ConvertTo(Tag<float>(), Multiplier::total(sums[r][v]));
          tile[r][v] = fma(sum, scales * splat(header[1]), splat(0.0F)) * splat(header[0]);
        });
      });
      store_tile(tile, block, c, column, last);
    }

   private:
    const float* first_row_;
  };
};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
