#include "kernels/product/narrow.hpp"

#include "kernels/product/codecs.hpp"
#include "kernels/product/tiling.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

constexpr int width = lanes<float>;
constexpr int panel = narrow_panel_columns;
constexpr Index groups_ahead = 8;

/// Narrow weights that become f32 in registers. Many rows do better on weights widened once, so tiles are
/// low.
template <class Codec, bool HasZeroPoints = false>
struct WideningFormat : PlainFormat<float> {
  static constexpr bool is_quantized = Codec::storage == Storage::int8 || Codec::storage == Storage::int4;
  static constexpr int steps_per_line = static_cast<int>(kernels::steps_per_line(Codec::storage));
  static constexpr bool has_every_width = false;
  static constexpr int usual_rows = width == 1 ? 1 : 4;
  static constexpr int max_rows = usual_rows;
  static constexpr int vectors_for(int rows) {
    return width == 1 ? 1 : vector_registers == 32 || rows == 1 ? 4 : 2;
  }

  template <int Vectors>
  class Reader {
   public:
    HWY_INLINE Reader(const Block& block, Index column)
        : first_column_(width < panel ? static_cast<int>(column % panel) : 0) {
      if constexpr (is_quantized) {
        groups_ = *block.groups;
        group_ = column / panel * groups_.per_panel * panel + first_column_;
      }
    }

    /// Moves to the next group, and returns its steps.
    HWY_INLINE Index next_run(Index steps_left) {
      if constexpr (is_quantized) {
        OARLOCK_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          const Index at = group_ + v * width / panel * groups_.per_panel * panel + v * width % panel;
          scales_[v] = load(groups_.scales + at) * splat(1 / Codec::unit);
          prefetch_to_l1(groups_.scales + at + groups_ahead * panel);
          if constexpr (HasZeroPoints) {
            const auto bytes = hn::LoadU(hn::Rebind<std::int8_t, Tag<float>>(), groups_.zero_points + at);
            zero_points_[v] =
                hn::ConvertTo(Tag<float>(), hn::PromoteTo(Tag<std::int32_t>(), bytes)) * splat(Codec::unit);
          }
        }
        group_ += panel;
        return std::min(steps_left, std::exchange(groups_.left_in_first, groups_.size));
      }
      return steps_left;
    }

    template <int Step, class Last>
    HWY_INLINE Floats get(const float* lane, int vector, const Last& /*panels are padded*/) const {
      Floats value = Codec::template decode<Step>(lane, first_column_ + vector * width % panel);
      if constexpr (HasZeroPoints) value = value - zero_points_[vector];
      if constexpr (is_quantized) value = value * scales_[vector];
      return value;
    }

   private:
    int first_column_;
    Groups groups_;
    Index group_ = 0;
    Floats scales_[Vectors];
    Floats zero_points_[Vectors];
  };
};

template <class Format>
void widen(const Block& block, float* panels, Index panel_stride) {
  constexpr int vectors = std::min(panel / width, 4);
  const Index line_stride = block.b_line_stride;
  for (Index column = 0; column < round_up(block.columns, panel); column += vectors * width) {
    typename Format::template Reader<vectors> reader(block, column);
    const float* from =
        static_cast<const float*>(advance(block.b, column / panel * block.b_panel_stride)) + column % panel;
    float* to = static_cast<float*>(advance(panels, column / panel * panel_stride)) + column % panel;
    for (Index depth_left = block.depth; depth_left > 0;) {
      Index steps = reader.next_run(depth_left);
      for (depth_left -= steps; steps > 0; steps -= Format::steps_per_line) {
        Floats line[Format::steps_per_line][vectors];
        for_each_constant<Format::steps_per_line>([&](auto step) OARLOCK_INLINE_LAMBDA {
          OARLOCK_UNROLL
          for (int v = 0; v < vectors; ++v)
            line[step][v] = reader.template get<step>(from + v * width, v, AllLanes<float>());
        });
        OARLOCK_UNROLL
        for (int i = 0; i < Format::steps_per_line * vectors; ++i)
          store(line[i / vectors][i % vectors], to + i / vectors * panel + i % vectors * width);
        from = static_cast<const float*>(advance(from, line_stride));
        to += Format::steps_per_line * panel;
      }
    }
  }
}

template <class Codec>
void narrow(const float* from, Index lines, const float* scales, void* out) {
  constexpr int steps = WideningFormat<Codec>::steps_per_line;
  for (auto* line = static_cast<float*>(out); lines > 0; --lines, from += steps * panel, line += panel) {
    for (int column = 0; column < panel; column += width) {
      Floats values[steps];
      for (int step = 0; step < steps; ++step) {
        values[step] = load(from + step * panel + column);
        if constexpr (WideningFormat<Codec>::is_quantized)
          values[step] = values[step] / load(scales + column);
      }
      Codec::encode(values, line, column);
    }
  }
}

void survey(const float* values, Index steps, Survey& found) {
  const Tag<float> d;
  const auto none = hn::FirstN(d, 0);
  auto not_finite = none, changes_in_bf16 = none, changes_in_f16 = none, overflows_f16 = none;
  for (Index i = 0; i < steps * panel; i += width) {
    const Floats value = load(values + i);
    Float16 halves[width];
    store_as_f16(value, halves);
    const Floats as_f16 = load_as<float>(halves);
    const auto is_finite = hn::IsFinite(value);
    not_finite = hn::Or(not_finite, hn::Not(is_finite));
    const auto low_bits = hn::RebindMask(d, hn::And(bits_of(value), splat(0xFFFF)) > splat(0));
    changes_in_bf16 = hn::Or(changes_in_bf16, hn::And(is_finite, low_bits));
    const auto same_bits = hn::RebindMask(d, bits_of(as_f16) == bits_of(value));
    changes_in_f16 = hn::Or(changes_in_f16, hn::AndNot(same_bits, is_finite));
    overflows_f16 = hn::Or(overflows_f16, hn::And(is_finite, hn::IsInf(as_f16)));
  }
  found.finite &= hn::AllFalse(d, not_finite);
  found.exact_in_bf16 &= hn::AllFalse(d, changes_in_bf16);
  found.exact_in_f16 &= hn::AllFalse(d, changes_in_f16);
  found.overflows_f16 |= !hn::AllFalse(d, overflows_f16);
}

void find_extremes(const float* values, Index steps, float* extremes) {
  for (int column = 0; column < panel; column += width) {
    Floats extreme = load(extremes + column);
    for (Index step = 0; step < steps; ++step) {
      const Floats value = load(values + step * panel + column);
      extreme = hn::IfThenElse(hn::Abs(value) > hn::Abs(extreme), value, extreme);
    }
    store(extreme, extremes + column);
  }
}

void round_to_bf16(float* values, Index count) {
  for (Index i = 0; i < count; i += width) store(rounded_to_bf16(load(values + i)), values + i);
}

template <class Codec, bool HasZeroPoints = false>
constexpr NarrowKernels kernels_for() {
  using Format = WideningFormat<Codec, HasZeroPoints>;
  return {.multiply = Tiling<Format>::multiply, .widen = widen<Format>, .narrow = narrow<Codec>};
}

}  // namespace

constinit const StorageKernels storage_kernels{.bf16 = kernels_for<BFloat16Codec>(),
                                               .f16 = kernels_for<Float16Codec>(),
                                               .int8 = kernels_for<IntegerCodec<8>>(),
                                               .int4 = kernels_for<IntegerCodec<4>>(),
                                               .int8_with_zero_points = kernels_for<IntegerCodec<8>, true>(),
                                               .int4_with_zero_points = kernels_for<IntegerCodec<4>, true>(),
                                               .survey = survey,
                                               .find_extremes = find_extremes,
                                               .round_to_bf16 = round_to_bf16};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
