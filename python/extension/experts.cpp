#include "oarlock/experts.hpp"

#include "products.hpp"

namespace oarlock::python {
namespace {

using Weights = std::vector<const PackedWeight*>;

/// The first axes of `indices`, and then the outputs of a stack, which is not empty.
Dims shape_of_result(const Array& indices, int axes, const Weights& weights) {
  Dims shape(indices.sizes().first(static_cast<std::size_t>(std::max(axes, 0))));
  shape.push_back(weights.at(0)->layout().outputs);
  return shape;
}

ArrayObject run_indexed_linear(nb::handle x, const Weights& weights, nb::handle indices, nb::handle bias,
                               std::string_view activation, std::string_view arithmetic,
                               std::optional<std::int64_t> ignore_index, DTypeHandle dtype, nb::handle out) {
  IndexedOptions options{.activation = activation_named(activation),
                         .arithmetic = arithmetic_named(arithmetic),
                         .ignore_index = ignore_index};
  Call call("indexed_linear");
  call.input(x);
  const Array& choices = call.input(indices);
  call.optional_input(bias);
  call.output(out, dtype_from(dtype), shape_of_result(choices, choices.rank, weights));
  call.run([&](Views views) {
    options.bias = views[2];
    indexed_linear(views[0], weights, views[1], views[3], options, current_context());
  });
  return call.result();
}

ArrayObject run_gated_experts(nb::handle x, const Weights& gate, const Weights& up, const Weights& down,
                              nb::handle indices, nb::handle scores, std::string_view activation,
                              nb::handle gate_bias, nb::handle up_bias, nb::handle down_bias,
                              const Clamp& clamp, std::string_view up_layout, std::string_view arithmetic,
                              std::optional<std::int64_t> ignore_index, DTypeHandle dtype, nb::handle out) {
  constexpr auto layouts = std::to_array<std::string_view>({"separate", "second_half", "interleaved"});
  ExpertOptions options{.activation = activation_named(activation),
                        .arithmetic = arithmetic_named(arithmetic),
                        .clamp = clamp_from(clamp),
                        .up_layout = choice<UpLayout>("up_layout", up_layout, layouts),
                        .ignore_index = ignore_index};
  Call call("gated_experts");
  call.input(x);
  const Array& choices = call.input(indices);
  call.input(scores);
  for (const nb::handle bias : {gate_bias, up_bias, down_bias}) call.optional_input(bias);
  call.output(out, dtype_from(dtype), shape_of_result(choices, choices.rank - 1, down));
  call.run([&](Views views) {
    options.gate_bias = views[3];
    options.up_bias = views[4];
    options.down_bias = views[5];
    gated_experts(views[0], {.gate = gate, .up = up, .down = down}, views[1], views[2], views[6], options,
                  current_context());
  });
  return call.result();
}

}  // namespace

void bind_experts(nb::module_& module) {
  define(module, "indexed_linear", &run_indexed_linear, "x", "weights", "indices", "bias", "activation",
         "arithmetic", "ignore_index", "dtype", "out");
  define(module, "gated_experts", &run_gated_experts, "x", "gate", "up", "down", "indices", "scores",
         "activation", "gate_bias", "up_bias", "down_bias", "clamp", "up_layout", "arithmetic",
         "ignore_index", "dtype", "out");
}

}  // namespace oarlock::python
