// Outputs that are a stride apart meet the same taps, so each such phase is an ordinary convolution.

#include <algorithm>
#include <numeric>

#include "convolution/convolve.hpp"

namespace oarlock::convolving {
namespace {

/// Outputs `phase`, `phase + stride` and so on.
Axis phase_of(const Axis& whole, Index phase) {
  const Index common = std::gcd(whole.stride, whole.dilation);
  Axis axis{.inputs = whole.inputs,
            .outputs = ceil_div(whole.outputs - phase, whole.stride),
            .taps = 0,
            .dilation = whole.dilation / common,
            .kernel = whole.kernel,
            .tap_step = whole.stride / common};
  for (Index tap = 0; tap < std::min(whole.kernel, axis.tap_step); ++tap) {
    const Index position = whole.start + phase + tap * whole.dilation;
    if (position % whole.stride != 0) continue;
    axis.taps = ceil_div(whole.kernel - tap, axis.tap_step);
    axis.start = position / whole.stride;
    axis.first_tap = tap;
  }
  return axis;
}

}  // namespace

void convolve_transposed(const Problem& problem, const ContextState& context) {
  Coordinates phases;
  for (int at = 0; at < axis_count; ++at)
    phases[at] = std::min(problem.axes[at].stride, problem.axes[at].outputs);
  for_each_point(phases, [&](const Coordinates& phase) {
    Problem part = problem;
    for (int at = 0; at < axis_count; ++at) part.axes[at] = phase_of(problem.axes[at], phase[at]);
    for (Image* image : {&part.y, &part.residual}) {
      if (image->data == nullptr) continue;
      *image = image->from(phase);
      for (int at = 0; at < axis_count; ++at) image->strides[at] *= problem.axes[at].stride;
    }
    convolve(part, context);
  });
}

}  // namespace oarlock::convolving
