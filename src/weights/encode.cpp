#include "weights/encode.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <mutex>

#include "threads/parallel.hpp"

namespace oarlock {
namespace {

constexpr double elements_per_thread = 32768;

/// Reads one panel's worth of a weight as f32, a stretch of inputs at a time, padded with zeros.
class PanelReader {
 public:
  static constexpr Index stretch = 256;

  PanelReader(const ConstView& weight, Index output, Isa isa)
      : source_(Matrix::of(weight).from(weight.size() == 0 ? 0 : output, 0).t()),
        outputs_(std::min(panel_width, weight.shape(0) - output)),
        inputs_(weight.shape(1)),
        isa_(isa) {}

  /// Calls `use(values, first input, inputs)` over [begin, end).
  template <class Use>
  void for_each_stretch(Index begin, Index end, const Use& use) {
    for (Index input = begin; input < end;) {
      const Index start = input / stretch * stretch;
      if (start != loaded_) load(start);
      const Index inputs = std::min(end, start + stretch) - input;
      use(&values_[static_cast<std::size_t>((input - start) * panel_width)], input, inputs);
      input += inputs;
    }
  }

 private:
  void load(Index start) {
    const Index count = std::min(stretch, inputs_ - start);
    if (count < stretch || outputs_ < panel_width) values_.fill(0);
    copy_to_panels(isa_, source_.from(start, 0), count, outputs_, DType::f32, values_.data(), 0);
    loaded_ = start;
  }

  Matrix source_;
  Index outputs_;
  Index inputs_;
  Isa isa_;
  Index loaded_ = -1;
  alignas(cache_line) std::array<float, stretch * panel_width> values_;
};

using PanelScales = std::array<float, panel_width>;

/// Under 8 bits the extreme maps to the lowest level, which uses them all. int8 and int16 stay
/// symmetric, as dot products want.
PanelScales scales_for_extremes(PanelReader& reader, Index begin, Index end, Storage storage, Isa isa) {
  PanelScales scales{};
  reader.for_each_stretch(begin, end, [&](const float* values, Index, Index inputs) {
    kernels::encoding_kernels(isa).find_extremes(values, inputs, scales.data());
  });
  const Format& format = format_of(storage);
  const auto lowest = static_cast<float>(format.lowest()), highest = static_cast<float>(format.highest());
  for (float& scale : scales) scale = format.bits < 8 ? scale / lowest : std::abs(scale) / highest;
  return scales;
}

/// Raises int16's scales until no block's integers have a norm past `int16_norm`.
void bound_norms(PanelReader& reader, Index begin, Index end, PanelScales& scales) {
  std::array<double, panel_width> squares{};
  reader.for_each_stretch(begin, end, [&](const float* values, Index, Index inputs) {
    for (; inputs > 0; --inputs) {
      for (double& sum : squares) {
        const double value = *values++;
        sum += value * value;
      }
    }
  });
  std::ranges::transform(scales, squares, scales.begin(), [](float scale, double sum) {
    return std::max(scale, static_cast<float>(std::sqrt(sum) / int16_norm));
  });
}

void encode_narrow_panel(const ConstView& weight, const Panels& panels, Index output, Isa isa) {
  const PackedLayout& layout = panels.layout;
  const kernels::Encoder encode = kernels::encoder(isa, layout.storage);
  PanelReader reader(weight, output, isa);
  const auto write = [&](Index begin, Index end, const float* scales) {
    reader.for_each_stretch(begin, end, [&](const float* values, Index input, Index inputs) {
      encode(values, ceil_div(inputs, panels.steps_per_line()), scales, panels.line(output, input));
    });
  };
  if (!format_of(layout.storage).is_integer()) return write(0, layout.inputs, nullptr);

  for (Index group = 0; group < panels.groups; ++group) {
    const Index begin = group * panels.group_size();
    const Index end = std::min(begin + panels.group_size(), layout.inputs);
    PanelScales scales = scales_for_extremes(reader, begin, end, layout.storage, isa);
    if (layout.storage == Storage::int16) bound_norms(reader, begin, end, scales);
    Index entry = group * panel_width;
    for (float& scale : scales) {
      scale = storable_scale(scale, layout.scale_type);
      set_entry(panels.scales(output), layout.scale_type, entry++, scale);
    }
    write(begin, end, scales.data());
  }
}

void encode_plain_panels(const ConstView& weight, const Panels& panels, Index begin, Index end, Isa isa) {
  const Index inputs = panels.layout.inputs;
  if (inputs == 0) return;
  if (end % panels.width() != 0) std::memset(panels.line(end, 0), 0, static_cast<std::size_t>(panels.stride));
  copy_to_panels(isa, Matrix::of(weight).from(begin, 0).t(), inputs, end - begin, panels.dtype,
                 panels.line(begin, 0), panels.stride);
}

template <class Body>
void for_each_share_of_outputs(const ConstView& weight, const ContextState& context, const Body& body) {
  parallel_ranges(context, threads_for(context, static_cast<double>(weight.size()), elements_per_thread),
                  weight.shape(0), panel_width, body);
}

}  // namespace

float storable_scale(float scale, ScaleType type) {
  if (type == ScaleType::f32) return std::abs(scale) < smallest_scale ? smallest_scale : scale;
  if (type == ScaleType::e8m0) {
    const float magnitude = std::max(std::abs(scale), smallest_scale),
                below = std::ldexp(1.0F, std::ilogb(magnitude));
    return below == magnitude ? below : 2 * below;
  }
  constexpr float least = 0x1p-24F;
  constexpr float most = 65504;
  return static_cast<float>(Float16(std::copysign(std::clamp(std::abs(scale), least, most), scale)));
}

kernels::Survey survey_weight(const ConstView& weight, const ContextState& context) {
  kernels::Survey total;
  if (weight.size() == 0) return total;
  std::mutex adding;
  for_each_share_of_outputs(weight, context, [&](Index begin, Index end) {
    kernels::Survey share;
    for (Index output = begin; output < end; output += panel_width) {
      PanelReader(weight, output, context.isa)
          .for_each_stretch(0, weight.shape(1), [&](const float* values, Index, Index inputs) {
            kernels::encoding_kernels(context.isa).survey(values, inputs, share);
          });
    }
    const std::lock_guard lock(adding);
    total.finite &= share.finite;
    total.exact_in_bf16 &= share.exact_in_bf16;
    total.exact_in_f16 &= share.exact_in_f16;
    total.overflows_f16 |= share.overflows_f16;
    total.overflows_bf16 |= share.overflows_bf16;
  });
  return total;
}

bool suits_f16_scales(const ConstView& weight, const PackedLayout& layout, const ContextState& context) {
  if (weight.size() == 0) return true;
  // A smaller one keeps under 8 bits. The largest leaves room for a search.
  const auto suits = [](float scale) {
    return scale == 0 || (std::abs(scale) >= 0x1p-17F && std::abs(scale) <= 0x1p15F);
  };
  const Index group = Panels(layout, nullptr).group_size();
  std::atomic<bool> all_suit = true;
  for_each_share_of_outputs(weight, context, [&](Index begin, Index end) {
    for (Index output = begin; output < end && all_suit; output += panel_width) {
      PanelReader reader(weight, output, context.isa);
      for (Index input = 0; input < layout.inputs; input += group) {
        const PanelScales scales = scales_for_extremes(reader, input, std::min(input + group, layout.inputs),
                                                       layout.storage, context.isa);
        if (!std::ranges::all_of(scales, suits)) all_suit = false;
      }
    }
  });
  return all_suit;
}

float largest_magnitude(const ConstView& weight, float enough, Isa isa) {
  float largest = 0;
  for (Index output = 0; output < weight.shape(0) && weight.size() > 0 && largest < enough;
       output += panel_width) {
    PanelReader reader(weight, output, isa);
    PanelScales extremes{};
    reader.for_each_stretch(0, weight.shape(1), [&](const float* values, Index, Index inputs) {
      kernels::encoding_kernels(isa).find_extremes(values, inputs, extremes.data());
    });
    for (const float extreme : extremes) largest = std::max(largest, std::abs(extreme));
  }
  return largest;
}

void encode_weight(const ConstView& weight, const Panels& panels, const ContextState& context) {
  if (panels.bytes() == 0) return;
  if (weight.dtype() == DType::i8) return encode_integers(weight, panels, context);
  for_each_share_of_outputs(weight, context, [&](Index begin, Index end) {
    if (!panels.format().is_narrow()) return encode_plain_panels(weight, panels, begin, end, context.isa);
    for (Index output = begin; output < end; output += panel_width)
      encode_narrow_panel(weight, panels, output, context.isa);
  });
}

}  // namespace oarlock
