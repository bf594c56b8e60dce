#include "kernels/product/narrow.hpp"

#include "kernels/product/codecs.hpp"
#include "kernels/product/group_cursor.hpp"
#include "kernels/product/tiling.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

constexpr int width = lanes<float>;
constexpr int panel = narrow_panel_columns;

/// Narrow weights that become f32 in registers. Many rows do better on weights widened once, so tiles are
/// low.
template <class Codec, bool IsShifted = false>
struct WideningFormat : PlainFormat<float> {
  static constexpr bool is_quantized = format_of(Codec::storage).is_quantized;
  static constexpr int steps_per_line = format_of(Codec::storage).steps_per_line;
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
      if constexpr (is_quantized) groups_ = GroupCursor(*block.groups, column);
    }

    /// Moves to the next group, and returns its steps.
    HWY_INLINE Index next_run(Index steps_left) {
      if constexpr (is_quantized) {
        groups_.read_scales(scales_);
        for (Floats& scale : scales_) scale = scale * splat(1 / Codec::unit);
        if constexpr (IsShifted) {
          groups_.read_shifts(Codec::storage, zero_points_, offsets_);
          for (int v = 0; v < Vectors; ++v) zero_points_[v] = zero_points_[v] * splat(Codec::unit);
        }
        steps_left = std::min(steps_left, groups_.inputs_left());
        groups_.move(steps_left);
      }
      return steps_left;
    }

    template <int Step, class Last>
    HWY_INLINE Floats get(const float* lane, int vector, const Last& /*panels are padded*/) const {
      const Floats value = Codec::template decode<Step>(lane, first_column_ + vector * width % panel);
      if constexpr (IsShifted) return fma(value - zero_points_[vector], scales_[vector], offsets_[vector]);
      return is_quantized ? value * scales_[vector] : value;
    }

   private:
    int first_column_;
    GroupCursor groups_;
    Floats scales_[Vectors];
    Floats zero_points_[Vectors];
    Floats offsets_[Vectors];
  };
};

template <class Format>
void widen(const Block& block, float* panels, Index panel_stride) {
  constexpr int vectors = std::min(panel / width, Format::steps_per_line > 8 ? 1 : 4);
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
  constexpr Index words = format_of(Codec::storage).line_bytes / sizeof(float);
  for (auto* line = static_cast<float*>(out); lines > 0; --lines, from += steps * panel, line += words) {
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
  Floats largest = splat(0.0F);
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
    largest = hn::Max(largest, hn::IfThenElseZero(is_finite, hn::Abs(value)));
  }
  found.finite &= hn::AllFalse(d, not_finite);
  found.exact_in_bf16 &= hn::AllFalse(d, changes_in_bf16);
  found.exact_in_f16 &= hn::AllFalse(d, changes_in_f16);
  found.overflows_f16 |= !hn::AllFalse(d, overflows_f16);
  found.overflows_bf16 |= !hn::AllFalse(d, hn::IsInf(rounded_to_bf16(largest)));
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

void narrow_rows(const PanelCopy& copy, DType half) {
  const hn::Rebind<std::uint16_t, Tag<float>> words;
  const auto store_halves = [&](Floats values, std::uint16_t* to) OARLOCK_INLINE_LAMBDA {
    if (half == DType::f16) return store_as_f16(values, reinterpret_cast<Float16*>(to));
    hn::StoreU(hn::DemoteTo(words, logical_shift_right<16>(bits_of(rounded_to_bf16(values)))), words, to);
  };
  const Index whole = copy.columns / width * width;
  const FirstLanes<Tag<float>> last(copy.columns - whole);
  for (Index row = 0; row < copy.rows; ++row) {
    const auto* from = static_cast<const float*>(advance(copy.from, row * copy.from_row_stride));
    auto* to = static_cast<std::uint16_t*>(advance(copy.to, row * copy.to_line_stride));
    for (Index column = 0; column < whole; column += width) store_halves(load(from + column), to + column);
    if (whole == copy.columns) continue;
    std::uint16_t rest[width];
    store_halves(last.load(from + whole), rest);
    std::copy_n(rest, copy.columns - whole, to + whole);
  }
}

template <class Codec, bool IsShifted>
constexpr NarrowKernels kernels_for() {
  using Format = WideningFormat<Codec, IsShifted>;
  NarrowKernels kernels{.multiply = nullptr, .widen = widen<Format>, .narrow = narrow<Codec>};
  if constexpr (format_of(Codec::storage).widens_in_registers) kernels.multiply = Tiling<Format>::multiply;
  return kernels;
}

template <class... Codecs>
constexpr StorageKernels kernels_of_codecs() {
  StorageKernels all{{}, {}, survey, find_extremes, round_to_bf16, narrow_rows};
  const auto add = [&]<class Codec>(Codec) {
    constexpr auto index = static_cast<std::size_t>(Codec::storage);
    all.plain[index] = kernels_for<Codec, false>();
    if constexpr (storage_formats[index].arithmetic == Arithmetic::int8)
      all.shifted[index] = kernels_for<Codec, true>();
  };
  (add(Codecs()), ...);
  return all;
}

}  // namespace

constinit const StorageKernels storage_kernels =
    kernels_of_codecs<BFloat16Codec, Float16Codec, IntegerCodec<Storage::int16>, IntegerCodec<Storage::int8>,
                      SixBitCodec, IntegerCodec<Storage::int4>>();

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
