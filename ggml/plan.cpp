#include "plan.hpp"

#include "buffer.hpp"
#include "operations/operations.hpp"

namespace oarlock::ggml {
namespace {

Step plan_step(const Ahead& ahead, const std::shared_ptr<Shared>& shared) {
  const Node& node = ahead[0];
  switch (node.op) {
    case GGML_OP_MUL_MAT:
      if (Step fused = plan_spelt_out_attention(ahead, shared)) return fused;
      return plan_product(ahead);
    case GGML_OP_MUL_MAT_ID: return plan_experts(ahead);
    case GGML_OP_FLASH_ATTN_EXT: return plan_flash_attention(node, shared);
    case GGML_OP_ROPE: return plan_rope(node, shared);
    case GGML_OP_NORM:
    case GGML_OP_RMS_NORM: return plan_norm(ahead);
    case GGML_OP_SOFT_MAX: return plan_softmax(node);
    case GGML_OP_SUM_ROWS: return plan_sum(node);
    case GGML_OP_GET_ROWS: return plan_get_rows(node);
    case GGML_OP_SET_ROWS: return plan_set_rows(node);
    case GGML_OP_CPY:
    case GGML_OP_CONT:
    case GGML_OP_DUP: return plan_copy(node);
    case GGML_OP_GLU: return plan_gate(node);
    default: return plan_elementwise(node);
  }
}

void prepare_memory(const Node& node, bool first_is_ready) {
  for (const Node* input : std::span(node.src).subspan(first_is_ready ? 1 : 0)) {
    if (Buffer* buffer = input != nullptr ? Buffer::of(*input) : nullptr) buffer->prepare_to_read(*input);
  }
  if (Buffer* buffer = Buffer::of(node)) buffer->prepare_to_write(node);
  // The optimizers alone write to more than their result.
  if (node.op != GGML_OP_OPT_STEP_ADAMW) return;
  for (const Node* moment : {node.src[2], node.src[3]}) {
    if (Buffer* buffer = Buffer::of(*moment)) buffer->prepare_to_write(*moment);
  }
}

}  // namespace

Plan::Plan(const ggml_cgraph& graph) : nodes_(working_nodes(graph)) {
  entries_.reserve(nodes_.size());
  const auto shared = std::make_shared<Shared>();
  for (Ahead ahead{graph, nodes_}; !ahead.nodes.empty();) {
    Step step = plan_step(ahead, shared);
    const std::span nodes = ahead.nodes.first(step.nodes);
    for (const Node* node : nodes) prepare_memory(*node, step.takes_weights);
    ahead.nodes = ahead.nodes.subspan(step.nodes);
    entries_.push_back({std::move(step), nodes});
  }
}

}  // namespace oarlock::ggml
