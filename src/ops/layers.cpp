// Several dense layers on one x.

#include <array>
#include <memory>

#include "oarlock/linear.hpp"
#include "ops/layer.hpp"
#include "ops/route.hpp"
#include "product/integer_range.hpp"

namespace oarlock {
namespace {

/// Checks a layer and keeps what its product points to.
class CheckedLayer {
 public:
  CheckedLayer(const Checks& check, const ConstView& x, const LinearLayer& layer, Isa isa, Arena& arena)
      : layer_(layer), panels_(checked(check, x, layer)) {
    const ConstView& bias = layer.options.bias;
    if (bias.size() == 0) return;
    const Matrix copy = padded_matrix(arena, panels_.dtype, 1, bias.size());
    copy_matrix(isa, Matrix::of(bias, 1, 0, bias.size(), bias.stride(0)), copy, 1, bias.size());
    bias_ = copy.data;
  }

  Factor as_factor(const kernels::Gate& gate) const {
    return {.packed = &panels_, .bias = bias_, .gate = &gate};
  }

  /// For the rows along `axis` of x and y, or for one row if it is negative, from these offsets.
  Product product(const ConstView& x, Index rows, int axis, Index x_offset, Index y_offset) const {
    const auto rows_of = [&](const ConstView& view, Index offset) {
      return Matrix::of(view, rows, axis < 0 ? 0 : view.stride(axis), view.shape(-1), view.stride(-1))
          .moved(offset);
    };
    const LinearOptions& options = layer_.options;
    return {.m = rows,
            .n = layer_.y.shape(-1),
            .k = x.shape(-1),
            .a = rows_of(x, x_offset),
            .b = {},
            .c = rows_of(layer_.y, y_offset),
            .epilogue = epilogue_of(options, bias_),
            .packed = &panels_,
            .arithmetic = options.arithmetic};
  }

 private:
  static Panels checked(const Checks& check, const ConstView& x, const LinearLayer& layer) {
    if (layer.weight == nullptr) fail(ErrorCode::invalid_argument, "{}: a weight is null", check.operation());
    check.on_cpu(layer.weight->place());
    check_layer(check, x, *layer.weight, layer.y, layer.options);
    if (layer.options.bias) check.shape("the bias", layer.options.bias, {layer.weight->layout().outputs});
    return panels_of(*layer.weight, check.operation());
  }

  const LinearLayer& layer_;
  Panels panels_;
  const void* bias_ = nullptr;
};

/// The leading axes that x and every y all step through evenly, from the last, are the rows of one product.
struct RowAxes {
  RowAxes(const ConstView& x, std::span<const LinearLayer> layers) : outer(x.rank() - 1) {
    const auto carries_on = [&](const ConstView& view) {
      return view.stride(outer - 1) == rows * view.stride(axis);
    };
    for (; outer > 0; --outer) {
      const Index length = x.shape(outer - 1);
      if (length == 1) continue;
      if (axis < 0) {
        axis = outer - 1;
      } else if (!carries_on(x) || !std::ranges::all_of(layers, carries_on, &LinearLayer::y)) {
        break;
      }
      rows *= length;
    }
    for (int other = 0; other < outer; ++other) count *= x.shape(other);
  }

  Index offset(const ConstView& view, Index position) const {
    Index elements = 0;
    for (int other = outer - 1; other >= 0; position /= view.shape(other--))
      elements += position % view.shape(other) * view.stride(other);
    return elements;
  }

  int outer;  // The axes before the rows, which make `count` products.
  int axis = -1;
  Index rows = 1;
  Index count = 1;
};

/// Checks all the layers, and then runs them on each band of rows that is low enough to stage whole.
void multiply_layers(const Checks& check, const ConstView& x, std::span<const LinearLayer> layers,
                     const kernels::Gate* gate, const ContextState& context) {
  if (layers.empty()) return;
  const bool is_gated = gate != nullptr;
  Arena arena;
  auto* checked = arena.take<CheckedLayer>(std::ssize(layers));
  for (std::size_t i = 0; i < layers.size(); ++i)
    new (checked + i) CheckedLayer(check, x, layers[i], context.isa, arena);

  const RowAxes axes(x, layers);
  const Index bands = ceil_div(axes.rows, tallest_shared_band(x.shape(-1), layers[0].weight->dtype()));
  const Index count = is_gated ? 1 : std::ssize(layers);
  JobsFrom jobs(axes.count * bands * count, [&](Index index) {
    const Index layer = index % count, band = index / count % bands, position = index / count / bands;
    const Index row = even_split(axes.rows, bands, band);
    const auto offset = [&](const ConstView& view) {
      return axes.offset(view, position) + (row == 0 ? 0 : row * view.stride(axes.axis));
    };
    return Job{.product = checked[layer].product(x, even_split(axes.rows, bands, band + 1) - row, axes.axis,
                                                 offset(x), offset(layers[layer].y)),
               .factor = is_gated ? std::optional(checked[1].as_factor(*gate)) : std::nullopt};
  });
  jobs.shares_rows = true;
  for (Index index = 0; is_byte(x.dtype()) && index < jobs.size; ++index)
    check_fits_i32(check, jobs.at(index).product, {}, context);
  multiply_native(jobs, context);
}

}  // namespace

void multi_linear(const ConstView& x, std::span<const LinearLayer> layers, const Context& context) {
  constexpr Checks check("multi_linear");
  const ContextState& state = state_of(context);
  const Trace trace(state, check.operation(), x);
  for (const LinearLayer& layer : layers) {
    if (trace) trace.operand(layer.y);
    for (const LinearLayer& other : layers) {
      if (&other == &layer) continue;
      check.apart("one layer's y", layer.y, "another's", other.y);
      if (other.options.bias) check.apart("one layer's y", layer.y, "another's bias", other.options.bias);
      if (other.weight != nullptr) check_apart(check, *other.weight, "y", layer.y);
    }
  }
  multiply_layers(check, x, layers, nullptr, state);
}

void gated_linear(const ConstView& x, const PackedWeight& gate, const PackedWeight& up, const View& y,
                  const GatedOptions& options, const Context& context) {
  constexpr Checks check("gated_linear");
  const ContextState& state = state_of(context);
  const Trace trace(state, check.operation(), x, y);
  if (gate.shape() != up.shape())
    fail(ErrorCode::shape_mismatch, "gated_linear: the gate is {} but up is {}", gate.shape(), up.shape());
  if (is_byte(x.dtype())) check.dtype("x", x, gate.dtype());
  const std::array<LinearLayer, 2> layers{
      {{&gate, y, {.bias = options.gate_bias, .arithmetic = options.arithmetic}},
       {&up, y, {.bias = options.up_bias, .arithmetic = options.arithmetic}}}};
  const kernels::Gate function = checked_gate(check, options.activation, options.clamp);
  multiply_layers(check, x, layers, &function, state);
}

}  // namespace oarlock
