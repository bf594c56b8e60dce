// Depthwise convolution and pooling of any shape, with channels in the lanes.

#include <limits>

#include "kernels/convolution/lines.hpp"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::OARLOCK_ISA {
namespace {

struct Weighted {
  static constexpr float start = 0;
  static HWY_INLINE Vec<float> take(Vec<float> x, Vec<float> weight, Vec<float> sum) {
    return fma(x, weight, sum);
  }
};

struct Averaged {
  static constexpr float start = 0;
  static HWY_INLINE Vec<float> take(Vec<float> x, Vec<float> /*weight*/, Vec<float> sum) { return sum + x; }
};

/// NaN wins, and of equals the first.
struct Largest {
  static constexpr float start = -std::numeric_limits<float>::infinity();
  static HWY_INLINE Vec<float> take(Vec<float> x, Vec<float> /*weight*/, Vec<float> most) {
    return hn::IfThenElse(hn::Or(x > most, hn::IsNaN(x)), x, most);
  }
};

HWY_INLINE float taps_counted(const ChannelBlock& block, const Line& line, Index output) {
  const auto along = [&](int at, Index position) {
    return static_cast<double>(block.sweeps[at].taps_within(block.sweeps[at].counted, position).size());
  };
  return static_cast<float>(along(0, line.position[0]) * along(1, line.position[1]) * along(2, output));
}

/// `Outputs` neighbours, which have the same taps on inputs.
template <class Way, int Outputs>
void reduce_pixels(const ChannelBlock& block, const Line& line, Index output, Range taps) {
  constexpr int width = lanes<float>;
  const Sweep& along = block.sweeps[2];
  constexpr int widest = vector_registers == 32 || Outputs == 1 ? 4 : 2;
  for_each_strip<widest>(block, [&](auto wide, Index column, const auto& last) OARLOCK_INLINE_LAMBDA {
    constexpr int vectors = wide;
    Vec<float> sums[Outputs][vectors];
    OARLOCK_UNROLL
    for (int i = 0; i < Outputs * vectors; ++i) sums[i / vectors][i % vectors] = splat(Way::start);
    const void* first = advance(static_cast<const float*>(block.a) + column, output * along.a_output_stride);
    line.for_each_line_of_taps(block, [&](Index in_a, Index in_b) OARLOCK_INLINE_LAMBDA {
      Cursors<Outputs> a(advance(first, in_a + taps.begin * along.a_tap_stride), along.a_output_stride);
      for (Index tap = taps.begin; tap < taps.end; ++tap, a.move(along.a_tap_stride)) {
        OARLOCK_UNROLL
        for (int v = 0; v < vectors; ++v) {
          Vec<float> weight = splat(0.0F);
          if constexpr (std::same_as<Way, Weighted>) {
            weight = load(lane_of<float>(advance(block.b, in_b + tap * along.b_stride), block.b_panel_stride,
                                         column + v * width));
          }
          OARLOCK_UNROLL
          for (int o = 0; o < Outputs; ++o)
            sums[o][v] = Way::take(last.load(a.template at<float>(o) + v * width), weight, sums[o][v]);
        }
      }
    });
    if constexpr (std::same_as<Way, Averaged>) {
      const Vec<float> count = splat(taps_counted(block, line, output));
      OARLOCK_UNROLL
      for (int i = 0; i < Outputs * vectors; ++i)
        sums[i / vectors][i % vectors] = sums[i / vectors][i % vectors] / count;
    }
    store_pixels(sums, block, column, last,
                 [&](int o) OARLOCK_INLINE_LAMBDA { return line.c + (output + o) * along.c_stride; });
  });
}

template <class Way>
void reduce_line(const ChannelBlock& block, const Line& line) {
  constexpr int together = 4;
  const Sweep& along = block.sweeps[2];
  for (Index output = 0; output < along.outputs;) {
    const Range taps = along.taps_on_inputs(output);
    const bool are_whole = output + together <= along.outputs && taps.size() == along.taps &&
                           along.taps_on_inputs(output + together - 1) == taps;
    (are_whole ? reduce_pixels<Way, together> : reduce_pixels<Way, 1>)(block, line, output, taps);
    output += are_whole ? together : 1;
  }
}

}  // namespace

constinit const ChannelSchemes channel_schemes{
    .depthwise = {.name = "depthwise", .reduce = line_by_line<reduce_line<Weighted>>},
    .largest = {.name = "largest", .reduce = line_by_line<reduce_line<Largest>>},
    .average = {.name = "average", .reduce = line_by_line<reduce_line<Averaged>>},
    .sliding = sliding_scheme};

}  // namespace oarlock::kernels::OARLOCK_ISA
HWY_AFTER_NAMESPACE();
