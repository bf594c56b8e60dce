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

bool Ahead::has_readers(const Node& node, Index count) const {
  const ggml_hash_set& set = graph.visited_hash_set;
  if ((node.flags & GGML_TENSOR_FLAG_OUTPUT) != 0 || graph.use_counts == nullptr) return false;
  for (std::size_t probe = 0; probe < set.size; ++probe) {
    const std::size_t slot = (ggml_hash(&node) + probe) % set.size;
    if (!ggml_bitset_get(set.used, slot)) break;
    if (set.keys[slot] == &node) return graph.use_counts[slot] == count;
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

std::size_t nodes_of_expert_block(const Ahead& ahead) {
  if (!ahead.has(0, GGML_OP_MUL_MAT_ID) || !is_gated_layer(ahead) || !ahead.has(3, GGML_OP_MUL_MAT_ID) ||
      !ahead.has(4, GGML_OP_MUL))
    return 0;
  const Node &ids = *ahead[0].src[2], &down = ahead[3], &weighted = ahead[4], &scores = *weighted.src[1];
  const Index choices = ids.ne[0];
  if (choices < 2 || ahead[0].src[1]->ne[1] != 1 || down.src[1] != &ahead[2] || down.src[2] != &ids ||
      down.src[0]->ne[2] != ahead[0].src[0]->ne[2] || weighted.src[0] != &down || scores.ne[0] != 1 ||
      scores.ne[1] != choices || scores.ne[2] != ids.ne[1] || !ahead.is_private(2) || !ahead.is_private(3) ||
      weighted.view_src != nullptr || !ahead.has_readers(weighted, choices))
    return 0;
  const auto is_choice = [&](const Node& view, Index choice) {
    return view.op == GGML_OP_VIEW && view.src[0] == &weighted && view.view_offs == choice * weighted.nb[1] &&
           view.ne[0] == weighted.ne[0] && view.ne[1] == weighted.ne[2] && is_matrix(view) &&
           view.nb[1] == weighted.nb[2] && ahead.has_readers(view, 1);
  };
  const auto last = static_cast<std::size_t>(3 + choices);
  for (std::size_t at = 5; at <= last; ++at) {
    if (!ahead.has(at, GGML_OP_ADD) || !is_choice(*ahead[at].src[1], static_cast<Index>(at - 4))) return 0;
    if (at == 5 ? !is_choice(*ahead[at].src[0], 0)
                : ahead[at].src[0] != &ahead[at - 1] || !ahead.is_private(at - 1))
      return 0;
  }
  return last + 1;
}

std::size_t nodes_of_spelt_out_attention(const Ahead& ahead) {
  const auto only_scales = [&](std::size_t at) {
    return ahead.has(at, GGML_OP_SCALE) && float_parameter(ahead[at], 1) == 0;
  };
  const bool is_capped = only_scales(1) && only_scales(3) && ahead.has(2, GGML_OP_UNARY) &&
                         ggml_get_unary_op(&ahead[2]) == GGML_UNARY_OP_TANH;
  const std::size_t last = is_capped ? 5 : 2;
  if (!ahead.has(0, GGML_OP_MUL_MAT) || !ahead.has(last - 1, GGML_OP_SOFT_MAX) ||
      !ahead.has(last, GGML_OP_MUL_MAT))
    return 0;
  for (std::size_t at = 1; at <= last; ++at) {
    if (ahead[at].src[at == last ? 1 : 0] != &ahead[at - 1] || !ahead.is_private(at - 1)) return 0;
  }
  return last + 1;
}

void prepare_fusions(ggml_cgraph& graph, const ggml_backend_graph_optimize_params& allocator) {
  gather_layers({graph.nodes, static_cast<std::size_t>(graph.n_nodes)});
  // Which nodes are empty or skipped changes with the batch, and the graph's outline must not.
  std::vector<Node*> nodes;
  std::copy_if(graph.nodes, graph.nodes + graph.n_nodes, std::back_inserter(nodes),
               [](const Node* node) { return !ggml_op_is_empty(node->op); });
  for (Ahead ahead{graph, nodes}; !ahead.nodes.empty(); ahead.nodes = ahead.nodes.subspan(1)) {
    const auto keep = [&](std::initializer_list<Node*> inputs, std::size_t until) {
      for (Node* input : inputs) {
        if (input != nullptr && root_of(*input).buffer == nullptr)
          allocator.add_alloc_dep(allocator.user_data, input, ahead.nodes[until]);
      }
    };
    if (const std::size_t count = nodes_of_expert_block(ahead); count > 0) {
      keep({ahead[0].src[1], ahead[0].src[2], ahead[4].src[1]}, count - 1);
    } else if (const std::size_t spelt = nodes_of_spelt_out_attention(ahead); spelt > 0) {
      keep({ahead[0].src[0], ahead[0].src[1], ahead[spelt - 2].src[1], ahead[spelt - 2].src[2]}, spelt - 1);
    } else if (ahead.has(0, GGML_OP_MUL_MAT) && is_gated_layer(ahead)) {
      keep({ahead[0].src[0], ahead[0].src[1]}, 2);
    }
  }
}

}  // namespace oarlock::ggml
