// Depthwise convolution on neighbouring taps, which stay in registers while the pixels slide past them.

#include "kernels/convolution/lines.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

/// In place of a number of taps: any number, a few at a time, with any padding and any planes. The usual
/// sizes have kernels of their own, for one plane and for padding of at most half their taps.
constexpr int any_taps = 0;

/// One line of a tile's pixels and taps.
struct Slide {
  Cursors<1> pixels;
  Cursors<1> taps;
  /// The pixels that are inputs, counted from the first.
  Range inputs;
  Index pixel_stride;
  /// From one vector of a tap's channels to the next, in floats.
  Index next_vector;
};

/// Adds `Taps` taps to neighbouring outputs. Only `Margin` pixels at each end may be padding.
template <int Taps, int Stride, int Margin, int Outputs, int Vectors>
HWY_INLINE void slide_past(Vec<float> (&sums)[Outputs][Vectors], Slide slide, const auto& last) {
  constexpr int span = (Outputs - 1) * Stride + Taps;
  Vec<float> weights[Vectors][Taps];
  OARLOCK_UNROLL
  for (int i = 0; i < Vectors * Taps; ++i)
    weights[i / Taps][i % Taps] =
        load(slide.taps.at<float>(0) + i / Taps * slide.next_vector + i % Taps * panel_width);
  for_each_constant<span>([&](auto position) OARLOCK_INLINE_LAMBDA {
    if ((position >= Margin || position >= slide.inputs.begin) &&
        (position < span - Margin || position < slide.inputs.end)) {
      for_each_constant<Vectors>([&](auto v) OARLOCK_INLINE_LAMBDA {
        const Vec<float> x = last.load(slide.pixels.at<float>(0) + v * lanes<float>);
        for_each_constant<Taps>([&](auto tap) OARLOCK_INLINE_LAMBDA {
          constexpr int o = (position - tap) / Stride;
          if constexpr (o >= 0 && o < Outputs && o * Stride + tap == position)
            sums[o][v] = PlainFormat<float>::multiply_add(x, weights[v][tap], sums[o][v]);
        });
      });
    }
    slide.pixels.move(slide.pixel_stride);
  });
}

template <int Stride, int Outputs, int Vectors>
HWY_INLINE void slide_past_any(Vec<float> (&sums)[Outputs][Vectors], Slide slide, Index taps,
                               const auto& last) {
  const auto take = [&](auto count) OARLOCK_INLINE_LAMBDA {
    for (; taps >= count; taps -= count) {
      slide_past<count, Stride, Outputs * Stride + count>(sums, slide, last);
      slide.pixels.move(count * slide.pixel_stride);
      slide.taps.move(count * cache_line);
      slide.inputs = {slide.inputs.begin - count, slide.inputs.end - count};
    }
  };
  take(std::integral_constant<int, 4>());
  take(std::integral_constant<int, 3>());
  take(std::integral_constant<int, 1>());
}

/// Some neighbouring outputs, `Outputs` at a time. 8 × 2 sums, 7 × 2 weights and a pixel take 31 of 32
/// registers, and half as wide they take all 16.
template <int Taps, int Stride, int Outputs>
void slide_tiles(const ChannelBlock& block, const Line& line, Range outputs) {
  const Sweep &lines = block.sweeps[1], &along = block.sweeps[2];
  const Index pixel_stride = along.a_tap_stride, c_stride = along.c_stride;
  const Index next_pixels = lines.a_tap_stride, next_taps = lines.b_stride,
              count = line.taps[0] * line.taps[1];
  const Index start = along.start + outputs.begin * Stride;
  for_each_strip<vector_registers / 16>(block, [&](auto wide, Index column,
                                                   const auto& last) OARLOCK_INLINE_LAMBDA {
    constexpr int vectors = wide;
    Slide first{.pixels = {advance(static_cast<const float*>(block.a) + column,
                                   line.a + outputs.begin * Stride * pixel_stride),
                           0},
                .taps = {lane_of<float>(advance(block.b, line.b), block.b_panel_stride, column), 0},
                .inputs = {-start, along.inputs - start},
                .pixel_stride = pixel_stride,
                .next_vector =
                    lanes<float> < panel_width ? lanes<float> : block.b_panel_stride / Index{sizeof(float)}};
    Index in_c = line.c + outputs.begin * c_stride;
    for (Index output = outputs.begin; output < outputs.end; output += Outputs) {
      Vec<float> sums[Outputs][vectors];
      OARLOCK_UNROLL
      for (int i = 0; i < Outputs * vectors; ++i) sums[i / vectors][i % vectors] = splat(0.0F);
      if constexpr (Taps == any_taps) {
        line.for_each_line_of_taps(block, [&](Index in_a, Index in_b) OARLOCK_INLINE_LAMBDA {
          Slide slide = first;
          slide.pixels.move(in_a - line.a);
          slide.taps.move(in_b - line.b);
          slide_past_any<Stride>(sums, slide, along.taps, last);
        });
      } else {
        Slide slide = first;
        for (Index left = count; left > 0; --left, slide.pixels.move(next_pixels), slide.taps.move(next_taps))
          slide_past<Taps, Stride, Taps / 2>(sums, slide, last);
      }
      asm("" : "+r"(in_c));  // Or g++ keeps a pointer for each output, and spills them.
      store_pixels(sums, block, column, last,
                   [&](int o) OARLOCK_INLINE_LAMBDA { return in_c + o * c_stride; });
      first.pixels.move(Outputs * Stride * pixel_stride);
      first.inputs = {first.inputs.begin - Outputs * Stride, first.inputs.end - Outputs * Stride};
      in_c += Outputs * c_stride;
    }
  });
}

/// Shares a line evenly among as few tiles as hold it.
template <int Taps, int Stride>
void slide_line(const ChannelBlock& block, const Line& line) {
  constexpr int narrowest = 4, widest = 8;
  const Index outputs = block.sweeps[2].outputs, tiles = (outputs + widest - 1) / widest;
  if (outputs < narrowest) return slide_tiles<Taps, Stride, 1>(block, line, {0, outputs});
  Index first = 0;
  for_each_constant<widest - narrowest + 1>([&](auto fewer) OARLOCK_INLINE_LAMBDA {
    constexpr int width = widest - fewer;
    // The tiles that are at least this wide.
    const Index end =
        std::min(first + std::clamp<Index>(outputs - tiles * (width - 1), 0, tiles) * width, outputs);
    if (end > first) slide_tiles<Taps, Stride, width>(block, line, {std::exchange(first, end), end});
  });
}

template <int Taps, int Stride>
constexpr ChannelScheme sliding{.name = "sliding", .reduce = line_by_line<slide_line<Taps, Stride>>};

}  // namespace

ChannelScheme sliding_scheme(const Axis& planes, const Axis& line) {
  if constexpr (this_isa != Isa::portable) {
    if (line.dilation != 1 || line.tap_step != 1 || line.stride > std::min<Index>(line.taps, 2)) return {};
    const bool is_usual = planes.taps <= 1 && std::max(-line.start, line.overhang()) <= line.taps / 2;
    if (is_usual && line.taps == 3) return line.stride == 1 ? sliding<3, 1> : sliding<3, 2>;
    if (is_usual && line.taps == 5) return line.stride == 1 ? sliding<5, 1> : sliding<5, 2>;
    if (is_usual && line.taps == 7 && line.stride == 1) return sliding<7, 1>;
    return line.stride == 1 ? sliding<any_taps, 1> : sliding<any_taps, 2>;
  }
  return {};
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
