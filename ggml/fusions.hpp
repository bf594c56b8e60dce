#pragma once

#include <optional>
#include <span>
#include <vector>

#include "oarlock/activation.hpp"
#include "tensors.hpp"

// The runs of nodes that can be one call. Fusing never changes a layer's bits.

namespace oarlock::ggml {

/// The nodes of a graph that compute something, which views do not.
std::vector<Node*> working_nodes(const ggml_cgraph& graph);

/// Those from some point on.
struct Ahead {
  const ggml_cgraph& graph;
  std::span<Node* const> nodes;

  const Node& operator[](std::size_t position) const { return *nodes[position]; }
  bool has(std::size_t position, ggml_op op) const {
    return position < nodes.size() && nodes[position]->op == op;
  }
  /// Whether one node alone reads its result, which therefore need never be stored.
  bool is_private(std::size_t position) const {
    return nodes[position]->view_src == nullptr && has_readers(*nodes[position], 1);
  }
  /// Whether just that many nodes read it, and nothing outside the graph.
  bool has_readers(const Node& node, Index count) const;
};

std::optional<Activation> activation_of_gate(const Node& glu);

/// Whether two products of one input, and a gate of their results, come next.
bool is_gated_layer(const Ahead& ahead);

/// The nodes of a whole block of experts, if one comes next: a gated layer, a product, the router's scores,
/// and the sum of each token's choices in order. Otherwise 0.
std::size_t nodes_of_expert_block(const Ahead& ahead);

/// The nodes of attention as llama.cpp spells it without flash attention, if that comes next: a product;
/// perhaps a soft cap, as a tanh between two scalings; a softmax; and a product. Otherwise 0.
std::size_t nodes_of_spelt_out_attention(const Ahead& ahead);

/// Before memory is laid out: brings the products of one input together, and keeps a fused run's inputs from
/// sharing memory with its output.
void prepare_fusions(ggml_cgraph& graph, const ggml_backend_graph_optimize_params& allocator);

}  // namespace oarlock::ggml
