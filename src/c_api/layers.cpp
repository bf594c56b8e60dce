#include "c_api/arguments.hpp"
#include "oarlock/ragged.hpp"

using namespace oarlock;
using namespace oarlock::c_api;

namespace {

static_assert(OARLOCK_ARITHMETIC_INT16 - OARLOCK_ARITHMETIC_BF16 ==
              static_cast<int>(Arithmetic::int16) - static_cast<int>(Arithmetic::bf16));

LinearOptions linear_options(const Arguments& take, const oarlock_linear_options* theirs) {
  const oarlock_linear_options read = take.options(theirs, OARLOCK_LINEAR_OPTIONS_INIT);
  return {.bias = take.optional_view("the bias", read.bias),
          .activation = take.choice("activation", read.activation, Activation::sigmoid),
          .alpha = read.alpha,
          .beta = read.beta,
          .arithmetic = take.arithmetic(read.arithmetic)};
}

}  // namespace

oarlock_status oarlock_linear(const oarlock_view* x, const oarlock_weight* weight, const oarlock_view* y,
                              const oarlock_linear_options* options, const oarlock_context* context) {
  return guarded("linear", [&](const Arguments& take) {
    linear(take.view("x", x), take.given("the weight", weight)->value, take.output("y", y),
           linear_options(take, options), on(context));
  });
}

oarlock_status oarlock_linear_transposed(const oarlock_view* dy, const oarlock_weight* weight,
                                         const oarlock_view* dx, const oarlock_product_options* options,
                                         const oarlock_context* context) {
  return guarded("linear_transposed", [&](const Arguments& take) {
    linear_transposed(take.view("dy", dy), take.given("weight", weight)->value, take.output("dx", dx),
                      take.product_options(options), on(context));
  });
}

oarlock_status oarlock_ragged_linear(const oarlock_view* x, oarlock_offsets offsets,
                                     const oarlock_weight* const* weights, const oarlock_view* y,
                                     const oarlock_linear_options* options, const oarlock_context* context) {
  return guarded("ragged_linear", [&](const Arguments& take) {
    ragged_linear(take.view("x", x), take.offsets(offsets),
                  take.handles("weights", weights, offsets.sequences), take.output("y", y),
                  linear_options(take, options), on(context));
  });
}

oarlock_status oarlock_multi_linear(const oarlock_view* x, const oarlock_linear_layer* layers, size_t count,
                                    const oarlock_context* context) {
  return guarded("multi_linear", [&](const Arguments& take) {
    std::vector<LinearLayer> list;
    for (const oarlock_linear_layer& each : take.list("layers", layers, count))
      list.push_back({&take.given("a weight", each.weight)->value, take.output("y", each.y),
                      linear_options(take, each.options)});
    multi_linear(take.view("x", x), list, on(context));
  });
}

oarlock_status oarlock_gated_linear(const oarlock_view* x, const oarlock_weight* gate,
                                    const oarlock_weight* up, const oarlock_view* y,
                                    const oarlock_gated_options* options, const oarlock_context* context) {
  return guarded("gated_linear", [&](const Arguments& take) {
    const oarlock_gated_options read = take.options(options, OARLOCK_GATED_OPTIONS_INIT);
    gated_linear(
        take.view("x", x), take.given("gate", gate)->value, take.given("up", up)->value, take.output("y", y),
        {take.choice("activation", read.activation, Activation::sigmoid), take.arithmetic(read.arithmetic),
         take.optional_view("gate_bias", read.gate_bias), take.optional_view("up_bias", read.up_bias)},
        on(context));
  });
}
