#include "fusions.hpp"

namespace oarlock::ggml {
namespace {

bool is_layer(const Node& node) { return node.op == GGML_OP_MUL_MAT && node.src[0]->op == GGML_OP_NONE; }

/// llama.cpp puts the nodes that follow q's product before those of k and v.
void gather_layers(std::span<Node*> nodes) {
  constexpr std::size_t reach = 32;
  for (std::size_t last = 0; last < nodes.size(); ++last) {
    if (!is_layer(*nodes[last])) continue;
    const Node& input = *nodes[last]->src[1];
    for (std::size_t at = last + 1; at < std::min(nodes.size(), last + reach); ++at) {
      const Node& node = *nodes[at];
      const bool writes_in_place = node.view_src != nullptr && !ggml_op_is_empty(node.op);
      if (writes_in_place && (node.view_src == &root_of(input) || node.view_src->op == GGML_OP_NONE)) break;
      if (is_layer(node) && node.src[1] == &input) std::rotate(&nodes[++last], &nodes[at], &nodes[at] + 1);
    }
  }
}

}  // namespace

std::vector<Node*> working_nodes(const ggml_cgraph& graph) {
  std::vector<Node*> nodes;
  nodes.reserve(static_cast<std::size_t>(graph.n_nodes));
  std::copy_if(graph.nodes, graph.nodes + graph.n_nodes, std::back_inserter(nodes), [](const Node* node) {
    return !ggml_op_is_empty(node->op) && (node->flags & GGML_TENSOR_FLAG_COMPUTE) != 0 &&
           !ggml_is_empty(node);
  });
  return nodes;
}

bool Ahead::is_private(std::size_t position) const {
  const Node* node = nodes[position];
  const ggml_hash_set& set = graph.visited_hash_set;
  if (node->view_src != nullptr || (node->flags & GGML_TENSOR_FLAG_OUTPUT) != 0 ||
      graph.use_counts == nullptr)
    return false;
  for (std::size_t probe = 0; probe < set.size; ++probe) {
    const std::size_t slot = (ggml_hash(node) + probe) % set.size;
    if (!ggml_bitset_get(set.used, slot)) break;
    if (set.keys[slot] == node) return graph.use_counts[slot] == 1;
  }
  return false;
}

std::optional<Activation> activation_of_gate(const Node& glu) {
  switch (ggml_get_glu_op(&glu)) {
    case GGML_GLU_OP_REGLU: return Activation::relu;
    case GGML_GLU_OP_GEGLU: return Activation::gelu_tanh;
    case GGML_GLU_OP_GEGLU_ERF: return Activation::gelu;
    case GGML_GLU_OP_SWIGLU: return Activation::silu;
    default: return {};
  }
}

bool is_gated_layer(const Ahead& ahead) {
  const Node& first = ahead[0];
  if ((first.op != GGML_OP_MUL_MAT && first.op != GGML_OP_MUL_MAT_ID) || !ahead.has(1, first.op) ||
      !ahead.has(2, GGML_OP_GLU))
    return false;
  const Node &second = ahead[1], &glu = ahead[2];
  return std::is_permutation(glu.src, glu.src + 2, ahead.nodes.begin()) && activation_of_gate(glu) &&
         first.src[1] == second.src[1] && first.src[2] == second.src[2] &&
         have_one_shape(*first.src[0], *second.src[0]) && ahead.is_private(0) && ahead.is_private(1);
}

bool is_spelt_out_attention(const Ahead& ahead) {
  return ahead.has(0, GGML_OP_MUL_MAT) && ahead.has(1, GGML_OP_SOFT_MAX) && ahead.has(2, GGML_OP_MUL_MAT) &&
         ahead[1].src[0] == &ahead[0] && ahead[2].src[1] == &ahead[1] && ahead.is_private(0) &&
         ahead.is_private(1);
}

void prepare_fusions(ggml_cgraph& graph, const ggml_backend_graph_optimize_params& allocator) {
  gather_layers({graph.nodes, static_cast<std::size_t>(graph.n_nodes)});
  // Which nodes are empty or skipped changes with the batch, and the graph's outline must not.
  std::vector<Node*> nodes;
  std::copy_if(graph.nodes, graph.nodes + graph.n_nodes, std::back_inserter(nodes),
               [](const Node* node) { return !ggml_op_is_empty(node->op); });
  for (Ahead ahead{graph, nodes}; !ahead.nodes.empty(); ahead.nodes = ahead.nodes.subspan(1)) {
    if (!is_gated_layer(ahead) && !is_spelt_out_attention(ahead)) continue;
    for (Node* input : {ahead[0].src[0], ahead[0].src[1], ahead[1].src[1], ahead[1].src[2]}) {
      if (input != nullptr && root_of(*input).buffer == nullptr)
        allocator.add_alloc_dep(allocator.user_data, input, ahead.nodes[2]);
    }
  }
}

}  // namespace oarlock::ggml
