// MUL_MAT_ID: each token's rows, times the experts that it chose.

#include "oarlock/experts.hpp"

#include "matrices.hpp"
#include "operations/operations.hpp"

namespace oarlock::ggml {
namespace {

constexpr Index no_expert = -1;

/// [tokens, choices, columns], or [tokens, columns] if a token's choices share their row.
View rows_of(const Node& tensor) {
  const View rows = view_of(tensor).select(0, 0);
  return tensor.ne[1] == 1 ? rows.select(1, 0) : rows;
}

bool can_index(const Node& node) {
  const Node &x = *node.src[1], &ids = *node.src[2];
  return can_pack(*node.src[0]) && is_f32(x) && is_f32(node) && (x.ne[1] == 1 || x.ne[1] == ids.ne[0]) &&
         are_apart(x, node) && are_apart(ids, node);
}

Step plan_expert_block(const Ahead& ahead, Activation activation, std::size_t nodes) {
  const Node &glu = ahead[2], &gate = *glu.src[0], &up = *glu.src[1], &down = ahead[3],
             &scores = *ahead[4].src[1], &y = ahead[nodes - 1];
  for (const Node* product : {&gate, &up, &down}) {
    const auto is_spared = [&](const Node* input) {
      return input == nullptr || input == &glu || are_apart(*input, y);
    };
    if (!can_pack(*product->src[0]) || arithmetic_of(*product) != arithmetic_of(gate) ||
        !std::ranges::all_of(product->src, is_spared))
      return {};
  }
  if (!is_f32(*gate.src[1]) || !is_f32(scores) || !is_f32(y) || !are_apart(scores, y)) return {};
  return {.run =
              [&, activation, gates = Matrices(*gate.src[0]), ups = Matrices(*up.src[0]),
               downs = Matrices(*down.src[0])](Workspace& work) {
                std::array<std::vector<PackedWeight>, 3> kept;
                const Experts experts{.gate = gates.all(kept[0], work.context),
                                      .up = ups.all(kept[1], work.context),
                                      .down = downs.all(kept[2], work.context)};
                gated_experts(
                    rows_of(*gate.src[1]), experts, matrix_of(*gate.src[2]),
                    view_of(scores).select(0, 0).select(2, 0), matrix_of(y),
                    {.activation = activation, .arithmetic = arithmetic_of(gate), .ignore_index = no_expert},
                    work.context);
              },
          .nodes = nodes,
          .takes_weights = true};
}

}  // namespace

Step plan_experts(const Ahead& ahead) {
  if (const std::size_t nodes = nodes_of_expert_block(ahead); nodes > 0) {
    if (Step block = plan_expert_block(ahead, activation_of_gate(ahead[2]).value_or(Activation::none), nodes))
      return block;
  }
  const Node& node = ahead[0];
  if (!can_index(node)) return {};
  return {.run =
              [&node, weights = Matrices(*node.src[0])](Workspace& work) {
                std::vector<PackedWeight> kept;
                indexed_linear(rows_of(*node.src[1]), weights.all(kept, work.context),
                               matrix_of(*node.src[2]), view_of(node).select(0, 0),
                               {.arithmetic = arithmetic_of(node), .ignore_index = no_expert}, work.context);
              },
          .takes_weights = true};
}

}  // namespace oarlock::ggml
