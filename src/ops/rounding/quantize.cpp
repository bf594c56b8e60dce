#include "ops/rounding/quantize.hpp"

#include <optional>
#include <vector>

#include "oarlock/products.hpp"
#include "oarlock/vector.hpp"
#include "ops/rounding/calibration.hpp"
#include "ops/rounding/grid.hpp"
#include "threads/parallel.hpp"
#include "weights/encode.hpp"

namespace oarlock::rounding {
namespace {

constexpr Index panel_width = kernels::narrow_panel_columns;
constexpr double weights_per_thread = 4096;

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

  void write(Isa isa) {
    for (Index column = 0; column < outputs_; column += panel_width) {
      write_integers(column, isa);
      for (Index entry = 0; entry < panels_.groups * panel_width; ++entry) {
        const Index own = column + entry % panel_width;
        const Grid& grid = grids_[entry / panel_width * (width / 4) + own / 4];
        set_entry(panels_.scales(first_ + column), panels_.layout.scale_type, entry, grid.scale[own % 4]);
        if (panels_.layout.has_zero_points)
          panels_.zero_points(first_ + column)[entry] = static_cast<std::int8_t>(grid.zero_point[own % 4]);
      }
    }
  }

 private:
  float* row(Index input) { return values_.data<float>() + input * width; }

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
    const auto narrow = kernels::narrow_kernels(isa, panels_.layout).narrow;
    std::array<float, panel_width> ones{};
    ones.fill(1);
    std::vector<float> panel;
    for (Index input = 0; input < values_.shape(0); ++input)
      panel.insert(panel.end(), row(input) + column, row(input) + column + panel_width);
    narrow(panel.data(), panels_.lines(inputs_), ones.data(), panels_.line(first_ + column, 0));
  }

  const Panels& panels_;
  Levels levels_;
  Index first_;
  Index outputs_;
  Index inputs_;
  Tensor values_;
  std::vector<Grid> grids_;
};

}  // namespace

void quantize(const Checks& check, const ConstView& weight, const Panels& panels, const PackOptions& options,
              const Context& context) {
  std::optional<Calibration> calibration;
  if (options.calibration) calibration.emplace(check, options.calibration, weight.shape(1), context);
  const std::vector<float> importance =
      calibration ? calibration->importance
                  : std::vector<float>(options.search_scales ? weight.shape(1) : 0, 1);

  std::fill(panels.data + panels.count * panels.stride, panels.data + panels.bytes(), std::byte{0});
  if (weight.size() == 0) return;
  const ContextState& state = state_of(context);
  const int threads = threads_for(state, static_cast<double>(weight.size()), weights_per_thread);
  parallel_for(state, threads, ceil_div(weight.shape(0), Slab::width), [&](Index number) {
    Slab slab(weight, number * Slab::width, panels, context);
    slab.choose_grids(importance.empty() ? nullptr : importance.data());
    calibration ? slab.round_with(*calibration, context) : slab.round_to_nearest();
    slab.write(state.isa);
  });
}

}  // namespace oarlock::rounding
