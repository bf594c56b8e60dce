// The usual depthwise kernels. A line of taps stays in registers while the pixels slide past it.

#include "kernels/convolution/lines.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

/// Adds one line of taps to neighbouring outputs. The pixels at `positions` are inputs, and up to half the
/// taps at each end may be padding.
template <int Taps, int Stride, int Outputs, int Vectors>
HWY_INLINE void slide_past(Vec<float> (&sums)[Outputs][Vectors], Cursors<1> pixel, Index pixel_stride,
                           Range positions, const float* taps, Index next_vector, const auto& last) {
  constexpr int span = (Outputs - 1) * Stride + Taps;
  Vec<float> weights[Vectors][Taps];
  OARLOCK_UNROLL
  for (int i = 0; i < Vectors * Taps; ++i)
    weights[i / Taps][i % Taps] = load(taps + i / Taps * next_vector + i % Taps * panel_width);
  for_each_constant<span>([&](auto position) OARLOCK_INLINE_LAMBDA {
    if ((position >= Taps / 2 || position >= positions.first) &&
        (position < span - Taps / 2 || position < positions.end)) {
      for_each_constant<Vectors>([&](auto v) OARLOCK_INLINE_LAMBDA {
        const Vec<float> x = last.load(pixel.at<float>(0) + v * lanes<float>);
        for_each_constant<Taps>([&](auto tap) OARLOCK_INLINE_LAMBDA {
          constexpr int o = (position - tap) / Stride;
          if constexpr (o >= 0 && o < Outputs && o * Stride + tap == position)
            sums[o][v] = PlainFormat<float>::multiply_add(x, weights[v][tap], sums[o][v]);
        });
      });
    }
    pixel.move(pixel_stride);
  });
}

/// Neighbouring outputs [first, end), `Outputs` at a time. 8 × 2 sums, 7 × 2 weights and a pixel take 31 of
/// 32 registers, and half as wide they take all 16.
template <int Taps, int Stride, int Outputs>
void slide_tiles(const ChannelBlock& block, const Line& line, Index first, Index end) {
  const Sweep &lines = block.sweeps[1], &along = block.sweeps[2];
  const Index pixel_stride = along.a_tap_stride, c_stride = along.c_stride;
  const Index next_pixels = lines.a_tap_stride, next_taps = lines.b_stride,
              count = line.taps[0] * line.taps[1];
  const Index next_vector =
      lanes<float> < panel_width ? lanes<float> : block.b_panel_stride / Index{sizeof(float)};
  for_each_strip<vector_registers / 16>(block, [&](auto wide, Index column,
                                                   const auto& last) OARLOCK_INLINE_LAMBDA {
    constexpr int vectors = wide;
    const void* first_taps = lane_of<float>(advance(block.b, line.b), block.b_panel_stride, column);
    const void* first_pixel =
        advance(static_cast<const float*>(block.a) + column, line.a + first * Stride * pixel_stride);
    Range positions{-along.start - first * Stride, along.inputs - along.start - first * Stride};
    Index in_c = line.c + first * c_stride;
    for (Index output = first; output < end; output += Outputs) {
      Vec<float> sums[Outputs][vectors];
      OARLOCK_UNROLL
      for (int i = 0; i < Outputs * vectors; ++i) sums[i / vectors][i % vectors] = splat(0.0F);
      Cursors<1> pixel(first_pixel, 0), taps(first_taps, 0);
      for (Index left = count; left > 0; --left, pixel.move(next_pixels), taps.move(next_taps))
        slide_past<Taps, Stride>(sums, pixel, pixel_stride, positions, taps.at<float>(0), next_vector, last);
      asm("" : "+r"(in_c));  // Or g++ keeps a pointer for each output, and spills them.
      store_pixels(sums, block, column, last,
                   [&](int o) OARLOCK_INLINE_LAMBDA { return in_c + o * c_stride; });
      first_pixel = advance(first_pixel, Outputs * Stride * pixel_stride);
      positions = {positions.first - Outputs * Stride, positions.end - Outputs * Stride};
      in_c += Outputs * c_stride;
    }
  });
}

/// Images are mostly a multiple of 7 or of 8 wide, and those two cover any long line.
template <int Taps, int Stride>
void slide_line(const ChannelBlock& block, const Line& line) {
  const Index outputs = block.sweeps[2].outputs;
  const Index sevens = std::min((8 - outputs % 8) % 8, outputs / 7) * 7;
  const Index eights = sevens + (outputs - sevens) / 8 * 8, pairs = outputs - (outputs - eights) % 2;
  if (sevens > 0) slide_tiles<Taps, Stride, 7>(block, line, 0, sevens);
  if (eights > sevens) slide_tiles<Taps, Stride, 8>(block, line, sevens, eights);
  if (pairs > eights) slide_tiles<Taps, Stride, 2>(block, line, eights, pairs);
  if (outputs > pairs) slide_tiles<Taps, Stride, 1>(block, line, pairs, outputs);
}

template <int Taps, int Stride>
constexpr ChannelScheme sliding{.name = "sliding", .reduce = line_by_line<slide_line<Taps, Stride>>};

}  // namespace

ChannelScheme sliding_scheme(const Axis& planes, const Axis& line) {
  if constexpr (this_isa != Isa::portable) {
    if (planes.taps > 1 || line.dilation != 1 || line.tap_step != 1 || line.stride > 2 ||
        std::max(-line.start, line.overhang()) > line.taps / 2)
      return {};
    if (line.taps == 3) return line.stride == 1 ? sliding<3, 1> : sliding<3, 2>;
    if (line.taps == 5) return line.stride == 1 ? sliding<5, 1> : sliding<5, 2>;
    if (line.taps == 7 && line.stride == 1) return sliding<7, 1>;
  }
  return {};
}

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
