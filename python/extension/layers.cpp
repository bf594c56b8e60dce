#include <deque>

#include "oarlock/ragged.hpp"
#include "products.hpp"

namespace oarlock::python {
namespace {

LinearOptions layer_options(std::string_view activation, double alpha, double beta,
                            std::string_view arithmetic) {
  return {.activation = activation_named(activation),
          .alpha = alpha,
          .beta = beta,
          .arithmetic = arithmetic_named(arithmetic)};
}

ArrayObject run_linear(nb::handle x, const PackedWeight& weight, nb::handle bias, std::string_view activation,
                       double alpha, double beta, std::string_view arithmetic, DTypeHandle dtype,
                       nb::handle out) {
  LinearOptions options = layer_options(activation, alpha, beta, arithmetic);
  Call call("linear");
  call.input(x, 1);
  call.optional_input(bias);
  const DType result = dtype_from(dtype);
  call.output(out, result, {weight.layout().outputs}, beta != 0);
  call.run({work_of(1, weight.layout().outputs, weight.layout().inputs),
            result == DType::i32 ? never_cut : least_rows},
           [&](Views views) {
             options.bias = views[1];
             linear(views[0], weight, views[2], options, current_context());
           });
  return call.result();
}

ArrayObject run_linear_transposed(nb::handle dy, const PackedWeight& weight, double alpha, double beta,
                                  nb::handle out) {
  Call call("linear_transposed");
  call.input(dy, 1);
  call.output(out, weight.dtype(), {weight.layout().inputs}, beta != 0);
  call.run({work_of(1, weight.layout().inputs, weight.layout().outputs), least_rows}, [&](Views views) {
    linear_transposed(views[0], weight, views[1], {alpha, beta}, current_context());
  });
  return call.result();
}

ArrayObject run_ragged_linear(nb::handle x, nb::handle offsets,
                              const std::vector<const PackedWeight*>& weights, nb::handle bias,
                              std::string_view activation, double alpha, double beta,
                              std::string_view arithmetic, DTypeHandle dtype, nb::handle out) {
  const auto starts = offsets_from(offsets);
  LinearOptions options = layer_options(activation, alpha, beta, arithmetic);
  Call call("ragged_linear");
  const Array& rows = call.input(x);
  call.optional_input(bias);
  call.output(out, dtype_from(dtype), {rows_of(rows), weights.at(0)->layout().outputs}, beta != 0);
  call.run([&](Views views) {
    options.bias = views[1];
    ragged_linear(views[0], starts, weights, views[2], options, current_context());
  });
  return call.result();
}

ArrayList run_multi_linear(nb::handle x, const std::vector<const PackedWeight*>& weights,
                           const nb::typed<nb::list, std::optional<NumpyArray>>& biases,
                           std::string_view arithmetic, DTypeHandle dtype) {
  const Input rows(x);
  std::deque<Input> operands;
  std::vector<LinearLayer> layers;
  nb::list results;
  for (const PackedWeight* weight : weights) {
    Dims shape = rows.shape();
    if (rows.rank() > 0) shape[rows.rank() - 1] = weight->layout().outputs;
    const nb::object result = new_array(dtype_from(dtype), Shape(shape.begin(), shape.end()), rows.place());
    results.append(result);
    const ConstView& bias = operands.emplace_back(biases[layers.size()]);
    layers.push_back({weight, view_of(result), {.bias = bias, .arithmetic = arithmetic_named(arithmetic)}});
  }
  const Unlocked unlocked;
  multi_linear(rows, layers, current_context());
  return results;
}

ArrayObject run_gated_linear(nb::handle x, const PackedWeight& gate, const PackedWeight& up,
                             std::string_view activation, nb::handle gate_bias, nb::handle up_bias,
                             const Clamp& clamp, std::string_view arithmetic, DTypeHandle dtype,
                             nb::handle out) {
  GatedOptions options{.activation = activation_named(activation),
                       .arithmetic = arithmetic_named(arithmetic),
                       .clamp = clamp_from(clamp)};
  Call call("gated_linear");
  call.input(x, 1);
  call.optional_input(gate_bias);
  call.optional_input(up_bias);
  call.output(out, dtype_from(dtype), {gate.layout().outputs});
  call.run({2 * work_of(1, gate.layout().outputs, gate.layout().inputs), least_rows}, [&](Views views) {
    options.gate_bias = views[1];
    options.up_bias = views[2];
    gated_linear(views[0], gate, up, views[3], options, current_context());
  });
  return call.result();
}

nb::typed<nb::tuple, NumpyArray, NumpyArray, NumpyArray, std::optional<NumpyArray>> run_unpack_quantized(
    const PackedWeight& weight) {
  const PackedLayout& layout = weight.layout();
  const std::int64_t groups =
      layout.group_size == 0 ? 1 : (layout.inputs + layout.group_size - 1) / layout.group_size;
  const auto part = [&](DType dtype, std::int64_t columns) {
    return new_array(dtype, std::array{layout.outputs, columns}, Place::cpu());
  };
  const nb::object values = part(traits_of(layout.storage).bits > 8 ? DType::i16 : DType::i8, layout.inputs);
  const nb::object scales = part(DType::f32, groups);
  const nb::object zero_points = part(DType::i8, groups);
  const nb::object offsets = layout.has_offsets ? part(DType::f32, groups) : nb::none();
  const QuantizedParts parts{view_of(values), view_of(scales), view_of(zero_points),
                             layout.has_offsets ? view_of(offsets) : View()};
  {
    const Unlocked unlocked;
    unpack_quantized(weight, parts, current_context());
  }
  return nb::make_tuple(values, scales, zero_points, offsets);
}

bool takes_halves(const PackedWeight& weight) {
  return weight.dtype() == DType::f32 && weight.place().is_cpu() &&
         weight.layout().version == packed_layout_version;
}

}  // namespace

void bind_layers(nb::module_& module) {
  define(module, "linear", &run_linear, "x", "weight", "bias", "activation", "alpha", "beta", "arithmetic",
         "dtype", "out");
  define(module, "linear_transposed", &run_linear_transposed, "dy", "weight", "alpha", "beta", "out");
  define(module, "ragged_linear", &run_ragged_linear, "x", "offsets", "weights", "bias", "activation",
         "alpha", "beta", "arithmetic", "dtype", "out");
  define(module, "multi_linear", &run_multi_linear, "x", "weights", "biases", "arithmetic", "dtype");
  define(module, "gated_linear", &run_gated_linear, "x", "gate", "up", "activation", "gate_bias", "up_bias",
         "clamp", "arithmetic", "dtype", "out");
  define(module, "unpack_quantized", &run_unpack_quantized, "weight");
  define(module, "takes_halves", &takes_halves, "weight");
}

}  // namespace oarlock::python
