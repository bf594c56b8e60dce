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
  CheckedLayer(const Checks& check, const ConstView& x, const LinearLayer& layer, std::byte* bias_room,
               Isa isa)
      : layer_(checked(check, x, layer)),
        panels_(*layer.weight),
        bias_(layer.options.bias ? bias_room : nullptr) {
    const ConstView& bias = layer.options.bias;
    if (bias.size() == 0) return;
    copy_matrix(isa, Matrix::of(bias, 1, 0, bias.size(), bias.stride(0)), {bias_room, panels_.dtype, 0, 1}, 1,
                bias.size());
  }

  static Index bias_bytes(const LinearLayer& layer) {
    return layer.options.bias.size() * Index{sizeof(double)};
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
            .epilogue = {options.alpha, options.beta, bias_, options.activation},
            .packed = &panels_,
            .arithmetic = options.arithmetic};
  }

 private:
  static const LinearLayer& checked(const Checks& check, const ConstView& x, const LinearLayer& layer) {
    if (layer.weight == nullptr) fail(ErrorCode::invalid_argument, "{}: a weight is null", check.operation());
    refuse_vendor_format(check.operation(), is_in_vendor_format(*layer.weight));
    check.on_cpu(layer.weight->place());
    check_layer(check, x, *layer.weight, layer.y, layer.options);
    if (layer.options.bias) check.shape("the bias", layer.options.bias, {layer.weight->layout().outputs});
    return layer;
  }

  const LinearLayer& layer_;
  Panels panels_;
  const void* bias_;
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

/// Checks all the layers, and then calls `multiply(products)` on each set of rows.
template <class Multiply>
void for_each_set_of_rows(const Checks& check, const ConstView& x, std::span<const LinearLayer> layers,
                          const ContextState& context, const Multiply& multiply) {
  Index bias_bytes = 0;
  for (const LinearLayer& layer : layers) bias_bytes += CheckedLayer::bias_bytes(layer);
  const Scratch memory(std::ssize(layers) * Index{sizeof(CheckedLayer) + sizeof(Product)} + bias_bytes);
  const std::span checked(memory.data<CheckedLayer>(), layers.size());
  const std::span products(reinterpret_cast<Product*>(checked.data() + checked.size()), layers.size());
  auto* bias_room = reinterpret_cast<std::byte*>(products.data() + products.size());
  for (std::size_t i = 0; i < layers.size(); bias_room += CheckedLayer::bias_bytes(layers[i++]))
    std::construct_at(&checked[i], check, x, layers[i], bias_room, context.isa);

  const RowAxes axes(x, layers);
  const auto product_at = [&](Index position, std::size_t i) {
    return checked[i].product(x, axes.rows, axes.axis, axes.offset(x, position),
                              axes.offset(layers[i].y, position));
  };
  for (Index position = 0; is_byte(x.dtype()) && position < axes.count; ++position) {
    for (std::size_t i = 0; i < layers.size(); ++i)
      check_fits_i32(check, product_at(position, i), {}, context);
  }
  for (Index position = 0; position < axes.count; ++position) {
    for (std::size_t i = 0; i < layers.size(); ++i) products[i] = product_at(position, i);
    multiply(products);
  }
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
  for_each_set_of_rows(check, x, layers, state,
                       [&](std::span<const Product> products) { multiply_together(products, state); });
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
      {{&gate,
        y,
        {.bias = options.gate_bias, .activation = options.activation, .arithmetic = options.arithmetic}},
       {&up, y, {.bias = options.up_bias, .arithmetic = options.arithmetic}}}};
  for_each_set_of_rows(check, x, layers, state,
                       [&](std::span<const Product> pair) { multiply_gated(pair[0], pair[1], state); });
}

}  // namespace oarlock
