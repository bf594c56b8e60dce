#include "weights/rounding/quantize.hpp"

#include <optional>
#include <vector>

#include "oarlock/products.hpp"
#include "oarlock/vector.hpp"
#include "threads/interruption.hpp"
#include "threads/parallel.hpp"
#include "weights/encode.hpp"
#include "weights/rounding/calibration.hpp"
#include "weights/rounding/grid.hpp"

namespace oarlock::rounding {
namespace {

constexpr double weights_per_thread = 4096;

/// The integers and grids of a weight that is being replaced.
struct Earlier {
  Earlier(const PackedWeight& weight, const Context& context)
      : integers(DType::i8, weight.shape()),
        scales(DType::f32, {weight.layout().outputs, panels_of(weight).groups}),
        zero_points(DType::i8, scales.shape()) {
    unpack_quantized(weight, {integers, scales, zero_points}, context);
  }

  Tensor integers, scales, zero_points;
};

/// Some outputs of a weight, transposed, as they turn from values into integers.
class Slab {
 public:
  static constexpr Index width = 64;

  Slab(const ConstView& weight, Index first, const Panels& panels, const Context& context)
      : panels_(panels),
        levels_(panels.layout.storage),
        first_(first),
        outputs_(std::min(width, weight.shape(0) - first)),
        inputs_(weight.shape(1)),
        values_(Tensor::zeros(DType::f32, {panels.lines(inputs_) * panels.steps_per_line(), width})) {
    copy(weight.slice(0, first, first + outputs_).t(),
         values_.view().slice(0, 0, inputs_).slice(1, 0, outputs_), context);
  }

  /// With no `importance`, each grid just spans its group.
  void choose_grids(const float* importance) {
    for (Index group = 0; group < panels_.groups; ++group) {
      const Index begin = group * panels_.group_size();
      for (Index column = 0; column < width; column += 4) {
        const Group weights{row(begin) + column, width, std::min(panels_.group_size(), inputs_ - begin)};
        grids_.push_back(importance != nullptr ? best_grid(weights, importance + begin, panels_.layout)
                                               : spanning_grid(weights, panels_.layout));
      }
    }
  }

  void round_to_nearest() {
    for (Index input = 0; input < inputs_; ++input) {
      std::array<float, width> no_push{};
      round(input, no_push.data());
    }
  }

  /// A product brings the errors of all later blocks to a block, and a plain loop those within it.
  void round_with(const Calibration& calibration, const Context& context) {
    constexpr Index block = 32;
    Tensor errors = Tensor::zeros(DType::f32, {inputs_, width});
    const ConstView& feedback = calibration.feedback.view();
    for (Index end = inputs_; end > 0; end -= block) {
      const Index begin = std::max<Index>(end - block, 0);
      gemm(feedback.slice(0, begin, end).slice(1, end, inputs_), errors.view().slice(0, end, inputs_),
           errors.view().slice(0, begin, end), {}, context);
      for (Index at = end - 1; at >= begin; --at) {
        float* push = errors.data<float>() + at * width;
        const float* shares = feedback.data<float>() + at * inputs_;
        for (Index later = at + 1; later < end; ++later) {
          const float* error = push + (later - at) * width;
          for (Index column = 0; column < width; column += 4)
            store(load(push + column) + shares[later] * load(error + column), push + column);
        }
        round(calibration.order[at], push);
      }
    }
  }

  /// Goes back to an earlier weight's integers and grids.
  void restore(const Earlier& earlier, const Context& context) {
    copy(earlier.integers.view().slice(0, first_, first_ + outputs_).t(),
         values_.view().slice(0, 0, inputs_).slice(1, 0, outputs_), context);
    grids_.assign(panels_.groups * (width / 4), Grid{});
    for (Index output = 0; output < outputs_; ++output) {
      for (Index group = 0; group < panels_.groups; ++group) {
        const Index entry = (first_ + output) * panels_.groups + group;
        grid_of(group, output).scale[output % 4] = earlier.scales.data<float>()[entry];
        grid_of(group, output).zero_point[output % 4] = earlier.zero_points.data<std::int8_t>()[entry];
      }
    }
  }

  /// Writes each output's squared error against a slab that is not yet rounded.
  void measure(const Slab& given, double* errors) const {
    for (Index output = 0; output < outputs_; ++output) errors[first_ + output] = error_of(given, output);
  }

  /// Takes each group of `earlier` that is no further from `given`. Of a calibrated weight, it also takes
  /// each output whose error is still the one that calibration left.
  void keep_what_serves(const Slab& earlier, const Slab& given,
                        const std::vector<double>* calibrated_errors) {
    for (Index output = 0; output < outputs_; ++output) {
      const bool is_unchanged = calibrated_errors != nullptr &&
                                earlier.error_of(given, output) == (*calibrated_errors)[first_ + output];
      for (Index group = 0; group < panels_.groups; ++group) {
        if (is_unchanged || earlier.error_of(given, output, group) <= error_of(given, output, group))
          take_group(earlier, output, group);
      }
    }
  }

  void write(Isa isa) {
    for (Index column = 0; column < outputs_; column += panel_width) {
      write_integers(column, isa);
      for (Index entry = 0; entry < panels_.groups * panel_width; ++entry) {
        const Index own = column + entry % panel_width;
        const Grid& grid = grid_of(entry / panel_width, own);
        set_entry(panels_.scales(first_ + column), panels_.layout.scale_type, entry, grid.scale[own % 4]);
        if (panels_.layout.has_zero_points)
          panels_.zero_points(first_ + column)[entry] = static_cast<std::int8_t>(grid.zero_point[own % 4]);
      }
    }
  }

 private:
  float* row(Index input) { return values_.data<float>() + input * width; }
  const float* row(Index input) const { return values_.data<float>() + input * width; }
  Grid& grid_of(Index group, Index output) { return grids_[group * (width / 4) + output / 4]; }
  const Grid& grid_of(Index group, Index output) const { return grids_[group * (width / 4) + output / 4]; }
  Index end_of(Index group) const { return std::min((group + 1) * panels_.group_size(), inputs_); }

  double error_of(const Slab& given, Index output, Index group) const {
    const Grid& grid = grid_of(group, output);
    double sum = 0;
    for (Index input = group * panels_.group_size(); input < end_of(group); ++input) {
      const float stored = (row(input)[output] - grid.zero_point[output % 4]) * grid.scale[output % 4];
      const double error = static_cast<double>(stored) - given.row(input)[output];
      sum += error * error;
    }
    return sum;
  }

  double error_of(const Slab& given, Index output) const {
    double sum = 0;
    for (Index group = 0; group < panels_.groups; ++group) sum += error_of(given, output, group);
    return sum;
  }

  void take_group(const Slab& other, Index output, Index group) {
    grid_of(group, output).scale[output % 4] = other.grid_of(group, output).scale[output % 4];
    grid_of(group, output).zero_point[output % 4] = other.grid_of(group, output).zero_point[output % 4];
    for (Index input = group * panels_.group_size(); input < end_of(group); ++input)
      row(input)[output] = other.row(input)[output];
  }

  /// Rounds an input's weights as if `push` were added to them, and leaves their errors in its place.
  void round(Index input, float* push) {
    const Grid* grid = &grids_[input / panels_.group_size() * (width / 4)];
    float* values = row(input);
    for (Index column = 0; column < width; column += 4, ++grid) {
      const Four value = load(values + column);
      const Four integer = levels_.nearest((value + load(push + column)) / grid->scale + grid->zero_point);
      store(integer, values + column);
      store(value - (integer - grid->zero_point) * grid->scale, push + column);
    }
  }

  void write_integers(Index column, Isa isa) {
    const kernels::Encoder encode = kernels::encoder(isa, panels_.layout.storage);
    std::array<float, panel_width> ones{};
    ones.fill(1);
    std::vector<float> panel;
    for (Index input = 0; input < values_.shape(0); ++input)
      panel.insert(panel.end(), row(input) + column, row(input) + column + panel_width);
    encode(panel.data(), panels_.lines(inputs_), ones.data(), panels_.line(first_ + column, 0));
  }

  const Panels& panels_;
  Levels levels_;
  Index first_;
  Index outputs_;
  Index inputs_;
  Tensor values_;
  std::vector<Grid> grids_;
};

/// Writes every byte of the panels. `round(slab, its first output)` turns each slab into integers.
template <class Round>
void write_slabs(const ConstView& values, const Panels& panels, const Context& context, const Round& round) {
  std::fill(panels.data + panels.count * panels.stride, panels.data + panels.bytes(), std::byte{0});
  if (values.size() == 0) return;
  const ContextState& state = state_of(context);
  const int threads = threads_for(state, static_cast<double>(values.size()), weights_per_thread);
  parallel_for(state, threads, ceil_div(values.shape(0), Slab::width), [&](Index number) {
    stop_if_interrupted();
    Slab slab(values, number * Slab::width, panels, context);
    round(slab, number * Slab::width);
    slab.write(state.isa);
  });
}

}  // namespace

void quantize(const Checks& check, const ConstView& values, PackedWeight& packed, const PackOptions& options,
              const Context& context) {
  std::optional<Calibration> calibration;
  if (options.calibration) calibration.emplace(check, options.calibration, values.shape(1), context);
  const std::vector<float> importance =
      calibration ? calibration->importance
                  : std::vector<float>(options.search_scales ? values.shape(1) : 0, 1);
  const auto errors = calibration ? std::make_shared<std::vector<double>>(values.shape(0)) : nullptr;
  const Panels panels = panels_of(packed);
  write_slabs(values, panels, context, [&](Slab& slab, Index first) {
    slab.choose_grids(importance.empty() ? nullptr : importance.data());
    if (!calibration) return slab.round_to_nearest();
    slab.round_with(*calibration, context);
    slab.measure(Slab(values, first, panels, context), errors->data());
  });
  auto& state = detail::PackedAccess::state(packed);
  state.rounding = importance.empty() ? detail::Rounding::nearest : detail::Rounding::searched;
  state.calibrated_errors = errors;
}

void quantize_again(const ConstView& values, PackedWeight& packed, const Context& context) {
  const auto& state = detail::PackedAccess::state(packed);
  const std::vector<float> importance(state.rounding == detail::Rounding::searched ? values.shape(1) : 0, 1);
  std::optional<Earlier> earlier;
  if (state.rounding != detail::Rounding::nearest) earlier.emplace(packed, context);
  const PackedWeight fresh = allocate_weight(packed.layout());
  const Panels panels = panels_of(fresh);
  write_slabs(values, panels, context, [&](Slab& slab, Index first) {
    slab.choose_grids(importance.empty() ? nullptr : importance.data());
    slab.round_to_nearest();
    if (!earlier) return;
    const Slab given(values, first, panels, context);
    Slab before(values, first, panels, context);
    before.restore(*earlier, context);
    slab.keep_what_serves(before, given, state.calibrated_errors.get());
  });
  std::ranges::copy(fresh.bytes(), panels_of(packed).data);
}

}  // namespace oarlock::rounding
