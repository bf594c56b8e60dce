// MUL_MAT: each matrix of the second operand, times the transpose of one of the first.

#include "matrices.hpp"
#include "oarlock/linear.hpp"
#include "operations/operations.hpp"

namespace oarlock::ggml {
namespace {

bool can_multiply(const Node& node) {
  return can_pack(*node.src[0]) && is_float(*node.src[1]) && is_f32(node) && are_apart(*node.src[1], node);
}

/// The activation, if a gated layer comes next and can be one call.
std::optional<Activation> fused_gate(const Ahead& ahead) {
  if (!is_gated_layer(ahead) || arithmetic_of(ahead[0]) != arithmetic_of(ahead[1])) return {};
  for (const Node* product : ahead.nodes.first(2)) {
    const auto is_spared = [&](const Node* input) { return input == nullptr || are_apart(*input, ahead[2]); };
    if (!can_pack(*product->src[0]) || !std::ranges::all_of(product->src, is_spared)) return {};
  }
  return activation_of_gate(ahead[2]);
}

Step plan_gated_layer(const Node& glu, Activation activation) {
  const Node &gate = *glu.src[0], &up = *glu.src[1];
  return {[&, activation, gates = Matrices(*gate.src[0]), ups = Matrices(*up.src[0])](Workspace& work) {
            gated_linear(view_of(*gate.src[1]), gates.at(0, work.context), ups.at(0, work.context),
                         view_of(glu), {.activation = activation, .arithmetic = arithmetic_of(gate)},
                         work.context);
          },
          3, true};
}

/// One or more layers on one input.
Step plan_layers(const Ahead& ahead) {
  constexpr std::size_t most = 4;
  const Node& x = *ahead[0].src[1];
  const auto joins = [&](std::size_t position) {
    const Node& node = ahead[position];
    return node.src[1] == &x && node.src[0]->op == GGML_OP_NONE && is_matrix(*node.src[0]) &&
           can_multiply(node) && !is_gated_layer({ahead.graph, ahead.nodes.subspan(position)}) &&
           std::ranges::all_of(ahead.nodes.first(position), [&](const Node* other) {
             return are_apart(*other, node) && are_apart(*other->src[0], node);
           });
  };
  std::size_t count = 1;
  while (count < most && ahead.has(count, GGML_OP_MUL_MAT) && joins(count)) ++count;
  const std::span nodes = ahead.nodes.first(count);
  std::vector<Matrices> weights;
  for (const Node* node : nodes) weights.emplace_back(*node->src[0]);
  return {[&x, nodes, weights = std::move(weights)](Workspace& work) {
            if (nodes.size() == 1) {
              return linear(view_of(x), weights[0].at(0, work.context), view_of(*nodes[0]),
                            {.arithmetic = arithmetic_of(*nodes[0])}, work.context);
            }
            std::array<PackedWeight, most> packed;
            std::array<LinearLayer, most> layers{};
            for (std::size_t i = 0; i < nodes.size(); ++i) {
              packed[i] = weights[i].at(0, work.context);
              layers[i] = {&packed[i], view_of(*nodes[i]), {.arithmetic = arithmetic_of(*nodes[i])}};
            }
            multi_linear(view_of(x), std::span(layers).first(nodes.size()), work.context);
          },
          count, true};
}

/// Each of the first operand's matrices serves a block of the second's.
Step plan_batch(const Node& node) {
  const Node &left = *node.src[0], &x = *node.src[1];
  return {[&, matrices = Matrices(left)](Workspace& work) {
            work.share(left.ne[2] * left.ne[3], [&](Index item, Worker& worker) {
              const Index across = x.ne[2] / left.ne[2], down = x.ne[3] / left.ne[3];
              const Index matrix = item % left.ne[2] * across, batch = item / left.ne[2] * down;
              const auto block_of = [&](const Node& tensor) {
                return view_of(tensor).slice(0, batch, batch + down).slice(1, matrix, matrix + across);
              };
              linear(block_of(x), matrices.at(item, worker.context), block_of(node),
                     {.arithmetic = arithmetic_of(node)}, worker.context);
            });
          },
          1, true};
}

}  // namespace

Arithmetic arithmetic_of(const Node& product) {
  const ggml_prec least = ggml_prec_get_src(&product, 1);
  const bool allows_int8 = least == GGML_PREC_UNDEFINED || least >= GGML_PREC_Q8;
  return allows_int8 && !is_float(*product.src[0]) ? Arithmetic::int8 : Arithmetic::full;
}

Step plan_product(const Ahead& ahead) {
  const Node& node = ahead[0];
  if (!can_multiply(node)) return {};
  if (!is_matrix(*node.src[0])) return plan_batch(node);
  if (const auto activation = fused_gate(ahead)) return plan_gated_layer(ahead[2], *activation);
  return plan_layers(ahead);
}

}  // namespace oarlock::ggml
