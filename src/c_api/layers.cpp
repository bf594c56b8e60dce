#include "c_api/arguments.hpp"
#include "oarlock/experts.hpp"
#include "oarlock/ragged.hpp"

using namespace oarlock;
using namespace oarlock::c_api;

namespace {

static_assert(OARLOCK_ARITHMETIC_INT16 - OARLOCK_ARITHMETIC_BF16 ==
              static_cast<int>(Arithmetic::int16) - static_cast<int>(Arithmetic::bf16));

LinearOptions linear_options(const Arguments& take, const oarlock_linear_options* theirs) {
  const oarlock_linear_options read = take.options(theirs, OARLOCK_LINEAR_OPTIONS_INIT);
  return {.bias = take.optional_view("the bias", read.bias),
          .activation = take.choice("activation", read.activation, last_activation),
          .alpha = read.alpha,
          .beta = read.beta,
          .arithmetic = take.arithmetic(read.arithmetic)};
}

std::optional<ClampedGate> clamp_of(const oarlock_clamped_gate* theirs) {
  if (theirs == nullptr) return {};
  return ClampedGate{.limit = theirs->limit, .alpha = theirs->alpha, .offset = theirs->offset};
}

std::optional<std::int64_t> index_of(const std::int64_t* theirs) {
  return theirs != nullptr ? std::optional(*theirs) : std::nullopt;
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
    gated_linear(take.view("x", x), take.given("gate", gate)->value, take.given("up", up)->value,
                 take.output("y", y),
                 {take.choice("activation", read.activation, last_activation),
                  take.arithmetic(read.arithmetic), take.optional_view("gate_bias", read.gate_bias),
                  take.optional_view("up_bias", read.up_bias), clamp_of(read.clamp)},
                 on(context));
  });
}

oarlock_status oarlock_indexed_linear(const oarlock_view* x, const oarlock_weight* const* weights,
                                      size_t experts, const oarlock_view* indices, const oarlock_view* y,
                                      const oarlock_indexed_options* options,
                                      const oarlock_context* context) {
  return guarded("indexed_linear", [&](const Arguments& take) {
    const oarlock_indexed_options read = take.options(options, OARLOCK_INDEXED_OPTIONS_INIT);
    indexed_linear(take.view("x", x), take.handles("weights", weights, experts),
                   take.view("indices", indices), take.output("y", y),
                   {.bias = take.optional_view("the bias", read.bias),
                    .activation = take.choice("activation", read.activation, last_activation),
                    .arithmetic = take.arithmetic(read.arithmetic),
                    .ignore_index = index_of(read.ignore_index)},
                   on(context));
  });
}

oarlock_status oarlock_gated_experts(const oarlock_view* x, const oarlock_weight* const* gate,
                                     const oarlock_weight* const* up, const oarlock_weight* const* down,
                                     size_t experts, const oarlock_view* indices, const oarlock_view* scores,
                                     const oarlock_view* y, const oarlock_expert_options* options,
                                     const oarlock_context* context) {
  return guarded("gated_experts", [&](const Arguments& take) {
    const oarlock_expert_options read = take.options(options, OARLOCK_EXPERT_OPTIONS_INIT);
    const auto gates = take.handles("gate", gate, experts),
               ups = take.handles("up", up, up != nullptr ? experts : 0),
               downs = take.handles("down", down, experts);
    gated_experts(take.view("x", x), {.gate = gates, .up = ups, .down = downs}, take.view("indices", indices),
                  take.view("scores", scores), take.output("y", y),
                  {.activation = take.choice("activation", read.activation, last_activation),
                   .arithmetic = take.arithmetic(read.arithmetic),
                   .gate_bias = take.optional_view("gate_bias", read.gate_bias),
                   .up_bias = take.optional_view("up_bias", read.up_bias),
                   .down_bias = take.optional_view("down_bias", read.down_bias),
                   .clamp = clamp_of(read.clamp),
                   .up_layout = take.choice("up_layout", read.up_layout, UpLayout::interleaved),
                   .ignore_index = index_of(read.ignore_index)},
                  on(context));
  });
}
