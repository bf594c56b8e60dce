#include "actions.hpp"

#include <map>

namespace oarlock::python {
namespace {

using Operands = std::span<const View>;

template <class T>
T setting(nb::handle settings, const char* name) {
  return nb::cast<T>(settings[name]);
}

/// What a step says about one of its weights. One with no layout is dense, and is packed on each call.
class Factor {
 public:
  explicit Factor(nb::handle settings)
      : arithmetic(arithmetic_named(setting<std::string>(settings, "arithmetic"))),
        activation(activation_named(setting<std::string>(settings, "activation"))) {
    if (const auto numbers = setting<std::optional<Numbers>>(settings, "layout"))
      layout_ = layout_from(*numbers);
  }

  PackedWeight matrix(const View& operand, const Context& context) const {
    return layout_ ? borrowed(operand, *layout_) : pack(operand, {}, context);
  }
  PackedWeight kernel(const View& operand, const ConvolutionPackOptions& options,
                      const Context& context) const {
    return layout_ ? borrowed(operand, *layout_) : pack_convolution(operand, options, context);
  }

  Arithmetic arithmetic;
  Activation activation;

 private:
  std::optional<PackedLayout> layout_;
};

std::vector<Factor> factors_in(const nb::dict& settings) {
  std::vector<Factor> factors;
  for (const nb::handle each : settings["layers"]) factors.emplace_back(each);
  return factors;
}

/// x, weight, bias → y
Action linear_action(const nb::dict& settings) {
  return [layer = Factor(settings)](Operands at, const Context& context) {
    linear(at[0], layer.matrix(at[1], context), at[3],
           {.bias = at[2], .activation = layer.activation, .arithmetic = layer.arithmetic}, context);
  };
}

/// x, each layer's weight and bias → each layer's y
Action multi_linear_action(const nb::dict& settings) {
  return [factors = factors_in(settings)](Operands at, const Context& context) {
    std::vector<PackedWeight> weights(factors.size());
    std::vector<LinearLayer> layers;
    layers.reserve(factors.size());
    for (std::size_t i = 0; i < factors.size(); ++i) {
      weights[i] = factors[i].matrix(at[1 + 2 * i], context);
      layers.push_back({&weights[i],
                        at.last(factors.size())[i],
                        {.bias = at[2 + 2 * i],
                         .activation = factors[i].activation,
                         .arithmetic = factors[i].arithmetic}});
    }
    multi_linear(at[0], layers, context);
  };
}

/// x, the gate's weight and bias, up's weight and bias → y
Action gated_linear_action(const nb::dict& settings) {
  return [factors = factors_in(settings)](Operands at, const Context& context) {
    const Factor &gate = factors[0], &up = factors[1];
    gated_linear(
        at[0], gate.matrix(at[1], context), up.matrix(at[3], context), at[5],
        {.activation = gate.activation, .arithmetic = gate.arithmetic, .gate_bias = at[2], .up_bias = at[4]},
        context);
  };
}

/// x [batch, rows, inputs], dense weights [batch, outputs, inputs] → y. Unlike `matmul`, it gives a row the
/// same bits whatever the shape.
Action batched_linear_action(const nb::dict& /*settings*/) {
  return [](Operands at, const Context& context) {
    const View &x = at[0], &dense = at[1], &y = at[2];
    if (y.size() == 0) return;
    const PackedLayout layout = packed_layout(dense.select(0, 0));
    const auto bytes = static_cast<Index>(packed_size(layout)), rows = x.shape(1);
    constexpr Index bytes_in_cache = Index{512} << 10;
    const Index most = std::min(x.shape(0), std::max<Index>(bytes_in_cache / (bytes + 1), context.threads()));
    Tensor memory(DType::u8, {most, bytes});
    for (Index first = 0; first < x.shape(0); first += most) {
      const Index count = std::min(most, x.shape(0) - first);
      std::vector<PackedWeight> weights(static_cast<std::size_t>(count));
      std::vector<const PackedWeight*> pointers;
      std::vector<Index> offsets{0};
      for (Index i = 0; i < count; ++i) {
        const std::span room(static_cast<std::byte*>(memory.data()) + i * bytes,
                             static_cast<std::size_t>(bytes));
        pointers.push_back(&(weights[i] = pack_into(dense.select(0, first + i), room, {}, context)));
        offsets.push_back((i + 1) * rows);
      }
      const auto rows_of = [&](const View& all) {
        return all.slice(0, first, first + count).reshape({count * rows, all.shape(2)});
      };
      ragged_linear(rows_of(x), offsets, pointers, rows_of(y), {}, context);
    }
  };
}

/// `bytes` has a row for each weight. In transformers, the index after the last chooses none.
std::vector<PackedWeight> stack_in(const ConstView& bytes, const PackedLayout& layout) {
  std::vector<PackedWeight> weights;
  weights.reserve(static_cast<std::size_t>(bytes.shape(0)));
  for (Index row = 0; row < bytes.shape(0); ++row) weights.push_back(borrowed(bytes.select(0, row), layout));
  return weights;
}

/// x, indices, stack, bias → y
Action indexed_linear_action(const nb::dict& settings) {
  return [layout = layout_from(setting<Numbers>(settings, "layout")),
          arithmetic = arithmetic_named(setting<std::string>(settings, "arithmetic"))](
             Operands at, const Context& context) {
    const std::vector<PackedWeight> weights = stack_in(at[2], layout);
    indexed_linear(at[0], weights, at[1], at[4],
                   {.bias = at[3], .arithmetic = arithmetic, .ignore_index = std::ssize(weights)}, context);
  };
}

/// x, indices, scores, the stack of gates and ups and its bias, that of downs and its bias → y
Action gated_experts_action(const nb::dict& settings) {
  const ExpertOptions common{.activation = activation_named(setting<std::string>(settings, "activation")),
                             .arithmetic = arithmetic_named(setting<std::string>(settings, "arithmetic")),
                             .up_layout = UpLayout::second_half};
  return
      [common, first = layout_from(setting<Numbers>(settings, "gate_up_layout")),
       second = layout_from(setting<Numbers>(settings, "down_layout"))](Operands at, const Context& context) {
        const std::vector<PackedWeight> gates = stack_in(at[3], first), downs = stack_in(at[5], second);
        ExpertOptions options = common;
        options.gate_bias = at[4];
        options.down_bias = at[6];
        options.ignore_index = std::ssize(gates);
        gated_experts(at[0], {.gate = gates, .down = downs}, at[1], at[2], at[7], options, context);
      };
}

/// table, ids → rows
Action gather_action(const nb::dict& settings) {
  return [layout = layout_from(setting<Numbers>(settings, "layout"))](Operands at, const Context& context) {
    gather_rows(borrowed(at[0], layout), at[1], at[2], context);
  };
}

/// x, weight, bias, scale, residual → y
Action convolution_action(const nb::dict& settings) {
  const ConvolutionPackOptions packing{.groups = setting<Index>(settings, "groups"),
                                       .transposed = setting<bool>(settings, "transposed")};
  return [layer = Factor(settings), packing, steps = options_with(setting<Steps>(settings, "steps"))](
             Operands at, const Context& context) {
    ConvolutionOptions options = steps;
    options.bias = at[2];
    options.scale = at[3];
    options.residual = at[4];
    options.activation = layer.activation;
    options.arithmetic = layer.arithmetic;
    (packing.transposed ? convolution_transposed : convolution)(at[0], layer.kernel(at[1], packing, context),
                                                                at[5], options, context);
  };
}

/// x → y
template <auto Pool>
Action pool_action(const nb::dict& settings) {
  PoolOptions options =
      pool_options_with(setting<Numbers>(settings, "kernel"), setting<Steps>(settings, "steps"),
                        setting<bool>(settings, "ceil_mode"));
  options.counts_padding = setting<bool>(settings, "counts_padding");
  return [options](Operands at, const Context& context) { Pool(at[0], at[1], options, context); };
}

/// x → the mean of each of its channels
Action global_pool_action(const nb::dict& /*settings*/) {
  return [](Operands at, const Context& context) {
    const Dims& shape = at[0].shape();
    average_pool(at[0], at[1], {.kernel = Dims(std::span(shape.begin() + 2, shape.end()))}, context);
  };
}

/// q, k, v, mask, sinks → out [batch, tokens, heads, size]
Action attention_action(const nb::dict& settings) {
  const AttentionOptions common{.causal = setting<bool>(settings, "causal"),
                                .scale = setting<std::optional<double>>(settings, "scale"),
                                .softcap = setting<std::optional<double>>(settings, "softcap"),
                                .arithmetic = arithmetic_named(setting<std::string>(settings, "arithmetic"))};
  return [common](Operands at, const Context& context) {
    AttentionOptions options = common;
    options.mask = at[3];
    options.sinks = at[4];
    attend_past_padding(at[0], at[1], at[2], at[5].swap_axes(1, 2), options, context);
  };
}

/// x, weight, bias, residual → y, x + residual
Action norm_action(const nb::dict& settings) {
  return [eps = setting<double>(settings, "eps"), centres = setting<bool>(settings, "centres")](
             Operands at, const Context& context) {
    const NormOptions options{.eps = eps, .residual = at[3], .sum = at[5]};
    if (centres) return layer_norm(at[0], at[1], at[2], at[4], options, context);
    rms_norm(at[0], at[1], at[4], options, context);
  };
}

Action activate_action(const nb::dict& settings) {
  return [activation = activation_named(setting<std::string>(settings, "activation"))](
             Operands at, const Context& context) { activate(activation, at[0], at[1], context); };
}

Action pow_action(const nb::dict& settings) {
  return [exponent = setting<double>(settings, "exponent")](Operands at, const Context& context) {
    pow(at[0], exponent, at[1], context);
  };
}

Action top_k_action(const nb::dict& /*settings*/) {
  return [](Operands at, const Context& context) { top_k(at[0], at[1], at[2], context); };
}

template <void (*Function)(const ConstView&, const View&, const Context&)>
Action of_one(const nb::dict& /*settings*/) {
  return [](Operands at, const Context& context) { Function(at[0], at[1], context); };
}

template <void (*Function)(const ConstView&, const ConstView&, const View&, const Context&)>
Action of_two(const nb::dict& /*settings*/) {
  return [](Operands at, const Context& context) { Function(at[0], at[1], at[2], context); };
}

template <void (*Function)(const ConstView&, const View&, int, const Context&)>
Action along_last_axis(const nb::dict& /*settings*/) {
  return [](Operands at, const Context& context) { Function(at[0], at[1], -1, context); };
}

}  // namespace

Action action_for(std::string_view kind, const nb::dict& settings) {
  static const std::map<std::string_view, Action (*)(const nb::dict&)> makers{
      {"activate", activate_action},
      {"add", of_two<add>},
      {"attention", attention_action},
      {"average_pool", pool_action<average_pool>},
      {"batched_linear", batched_linear_action},
      {"convolution", convolution_action},
      {"copy", of_one<copy>},
      {"div", of_two<div>},
      {"erf", of_one<erf>},
      {"exp", of_one<exp>},
      {"gated_experts", gated_experts_action},
      {"gated_linear", gated_linear_action},
      {"gather", gather_action},
      {"global_pool", global_pool_action},
      {"indexed_linear", indexed_linear_action},
      {"linear", linear_action},
      {"log", of_one<log>},
      {"log_softmax", along_last_axis<log_softmax>},
      {"max_pool", pool_action<max_pool>},
      {"mul", of_two<mul>},
      {"multi_linear", multi_linear_action},
      {"norm", norm_action},
      {"pow", pow_action},
      {"softmax", along_last_axis<softmax>},
      {"sqrt", of_one<sqrt>},
      {"sub", of_two<sub>},
      {"sum", along_last_axis<sum>},
      {"top_k", top_k_action}};
  return makers.at(kind)(settings);
}

}  // namespace oarlock::python
