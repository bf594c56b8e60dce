#include "kernels/product/narrow.hpp"

#include "kernels/formats/group_cursor.hpp"
#include "kernels/product/plain.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

constexpr int width = lanes<float>;
constexpr int panel = panel_width;

/// Narrow weights that become f32 in registers. Many rows do better on weights decoded once, so tiles are
/// low.
template <Storage Kind, bool IsShifted>
struct DecodingFormat : PlainFormat<float> {
  static constexpr bool is_quantized = format_of(Kind).is_integer();
  static constexpr int steps_per_line = format_of(Kind).steps_per_line;
  static constexpr int line_bytes = format_of(Kind).line_bytes();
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
        for (Floats& scale : scales_) scale = scale * splat(1 / Codec<Kind>::unit);
        if constexpr (IsShifted) {
          groups_.read_shifts(zero_points_, offsets_);
          for (int v = 0; v < Vectors; ++v) zero_points_[v] = zero_points_[v] * splat(Codec<Kind>::unit);
        }
        steps_left = std::min(steps_left, groups_.inputs_left());
        groups_.move(steps_left);
      }
      return steps_left;
    }

    template <int Step, class Last>
    HWY_INLINE Floats get(const float* lane, int vector, const Last& /*panels are padded*/) const {
      const Floats value = Codec<Kind>::template decode<Step>(lane, first_column_ + vector * width % panel);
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
void decode(Block& block, std::byte* room) {
  const Index panel_stride = lines_in<Format>(block) * Format::steps_per_line * cache_line;
  constexpr int vectors = std::min(panel / width, Format::steps_per_line > 8 ? 1 : 4);
  // A longer line may hold two groups.
  constexpr int steps = std::min(Format::steps_per_line, 16);
  const Index line_stride = block.b_line_stride;
  for (Index column = 0; column < round_up(block.columns, panel); column += vectors * width) {
    typename Format::template Reader<vectors> reader(block, column);
    const float* from =
        static_cast<const float*>(advance(block.b, column / panel * block.b_panel_stride)) + column % panel;
    float* to = reinterpret_cast<float*>(room + column / panel * panel_stride) + column % panel;
    Index run_left = reader.next_run(block.depth);
    for (Index left_at_line = block.depth; left_at_line > 0; left_at_line -= Format::steps_per_line) {
      for_each_constant<Format::steps_per_line / steps>([&](auto part) OARLOCK_INLINE_LAMBDA {
        const Index depth_left = left_at_line - part * steps;
        if (depth_left <= 0) return;
        if (run_left <= 0) run_left = reader.next_run(depth_left);
        Floats decoded[steps][vectors];
        for_each_constant<steps>([&](auto step) OARLOCK_INLINE_LAMBDA {
          OARLOCK_UNROLL
          for (int v = 0; v < vectors; ++v)
            decoded[step][v] =
                reader.template get<part * steps + step>(from + v * width, v, AllLanes<float>());
        });
        OARLOCK_UNROLL
        for (int i = 0; i < steps * vectors; ++i)
          store(decoded[i / vectors][i % vectors], to + i / vectors * panel + i % vectors * width);
        to += steps * panel;
        run_left -= steps;
      });
      from = static_cast<const float*>(advance(from, line_stride));
    }
  }
  block.point_at(room, panel_stride);
}

/// The depth runs over the weight's outputs.
template <class Format>
void decode_backward(Block& block, std::byte* room) {
  std::swap(block.columns, block.depth);
  decode<Format>(block, room);
  std::swap(block.columns, block.depth);
}

template <class Format>
void decode_and_transpose(Block& block, std::byte* room) {
  decode_backward<Format>(block, room);
  transpose_panels<float>(block, room + ceil_div(block.depth, panel) * block.b_panel_stride);
}

template <Storage Kind, bool IsShifted>
constexpr NarrowSchemes schemes_for(Stager stager = {}) {
  using Format = DecodingFormat<Kind, IsShifted>;
  NarrowSchemes schemes{
      .decoding = {},
      .decoded_once = unpacking(tiles<float>, decode<Format>, sizeof(float)),
      .backward_dots = unpacking(dots<float>, decode_backward<Format>, sizeof(float)),
      .backward_tiles = unpacking(tiles<float>, decode_and_transpose<Format>, 2 * sizeof(float))};
  schemes.decoded_once.stager = stager;
  if constexpr (format_of(Kind).most_rows_to_decode > 0)
    schemes.decoding = Tiling<Format>::scheme("decoding", Tiling<Format>::multiply, stager);
  return schemes;
}

template <class Value, void (*Store)(Floats, Value*)>
void stage_each_vector(const RowsToStage& rows) {
  for (Index r = 0; r < rows.rows; ++r) {
    auto* to = static_cast<Value*>(advance(rows.to, r * rows.to_stride));
    for_each_vector(static_cast<const float*>(advance(rows.from, r * rows.from_stride)), rows.inputs,
                    [&](Floats values, Index i) OARLOCK_INLINE_LAMBDA { Store(values, to + i); });
  }
}

/// Stages rows as `Value`s, padded with zeros to whole vectors.
template <class Value, void (*Store)(Floats, Value*)>
constexpr Stager converting{.stage = stage_each_vector<Value, Store>, .bytes = [](Index inputs) {
                              return round_up(inputs, panel) * Index{sizeof(Value)};
                            }};

HWY_INLINE void store_rounded(Floats values, float* to) { store(rounded_to_bf16(values), to); }

#if HWY_TARGET == HWY_AVX3
struct FusedBFloat16Format : PaddedFormat<float> {
  static constexpr int inputs_per_step = 2;
  static HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

HWY_INLINE void store_bf16(Floats values, std::uint16_t* to) {
  hn::Vec<HalfWords> halves;
  asm("vcvtneps2bf16 %1, %0" : "=v"(halves.raw) : "v"(values.raw));
  hn::StoreU(halves, HalfWords(), to);
}

constexpr Scheme fused_bf16 = Tiling<FusedBFloat16Format>::scheme(
    "bf16", Tiling<FusedBFloat16Format>::multiply, converting<std::uint16_t, store_bf16>);
#else
constexpr Scheme fused_bf16{};
#endif

}  // namespace

constinit const NarrowKernels narrow_kernels{
    .plain = for_narrow_storages<NarrowSchemes>([](auto storage) { return schemes_for<storage, false>(); }),
    .shifted = for_narrow_storages<NarrowSchemes>([](auto storage) {
      return schemes_for < storage, format_of(storage).has_groups() && !format_of(storage).has_levels() > ();
    }),
    .rounding_to_bf16 = schemes_for<Storage::bf16, false>(converting<float, store_rounded>),
    .fused_bf16 = fused_bf16};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
