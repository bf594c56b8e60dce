// The operations on each element alone, in f32.

#include <limits>

#include "oarlock/vector.hpp"
#include "operations/operations.hpp"

namespace oarlock::ggml {
namespace {

using Unary = void (*)(const ConstView&, const View&, const Context&);
using Binary = void (*)(const ConstView&, const ConstView&, const View&, const Context&);

template <Activation Which>
void activated(const ConstView& x, const View& y, const Context& context) {
  activate(Which, x, y, context);
}

Unary unary_function(const Node& node) {
  if (node.op == GGML_OP_SQR) return square;
  if (node.op == GGML_OP_SQRT) return sqrt;
  if (node.op == GGML_OP_LOG) return log;
  if (node.op != GGML_OP_UNARY) return nullptr;
  switch (ggml_get_unary_op(&node)) {
    case GGML_UNARY_OP_EXP: return exp;
    case GGML_UNARY_OP_GELU: return activated<Activation::gelu_tanh>;
    case GGML_UNARY_OP_GELU_ERF: return activated<Activation::gelu>;
    case GGML_UNARY_OP_RELU: return activated<Activation::relu>;
    case GGML_UNARY_OP_SIGMOID: return activated<Activation::sigmoid>;
    case GGML_UNARY_OP_SILU: return activated<Activation::silu>;
    case GGML_UNARY_OP_TANH: return activated<Activation::tanh>;
    default: return nullptr;
  }
}

Binary binary_function(const Node& node) {
  switch (node.op) {
    case GGML_OP_ADD: return add;
    case GGML_OP_SUB: return sub;
    case GGML_OP_MUL: return mul;
    case GGML_OP_DIV: return div;
    default: return nullptr;
  }
}

bool can_map(const Node* x, const Node& y) {
  return x != nullptr && is_f32(*x) && is_f32(y) && broadcasts_to(*x, y) && are_same_or_apart(*x, y);
}

void run_scale(const Node& node, const Context& context) {
  const View y = view_of(node);
  scale(float_parameter(node, 0), view_of(*node.src[0]), y, context);
  if (const float bias = float_parameter(node, 1); bias != 0) add(y, view(&bias, {}), y, context);
}

/// g·sigmoid(steepness·g)·(u + offset), with g at most the limit and u within it.
struct ClampedGate {
  float steepness;
  float limit;
  float offset;

  void apply(const float* gate, const float* up, float* y, Index count, const Context& context) const {
    for (Index i = 0; i < count; ++i) y[i] = steepness * std::min(gate[i], limit);
    activate(Activation::sigmoid, view(y, {count}), view(y, {count}), context);
    for (Index i = 0; i < count; ++i)
      y[i] *= std::min(gate[i], limit) * (std::min(std::max(up[i], -limit), limit) + offset);
  }
};

std::optional<ClampedGate> clamped_gate(const Node& node) {
  switch (ggml_get_glu_op(&node)) {
    case GGML_GLU_OP_GEGLU_QUICK: return ClampedGate{1.702F, std::numeric_limits<float>::infinity(), 0};
    case GGML_GLU_OP_SWIGLU_OAI: return ClampedGate{float_parameter(node, 2), float_parameter(node, 3), 1};
    case GGML_GLU_OP_SWIGLU_CLAMP: return ClampedGate{1, float_parameter(node, 3), 0};
    default: return {};
  }
}

/// A gate has two operands, or one whose rows are two halves.
std::pair<Node, Node> factors_of(const Node& node) {
  if (node.src[1] != nullptr) return {*node.src[0], *node.src[1]};
  Node first = *node.src[0];
  first.ne[0] = node.ne[0];
  Node second = first;
  second.data = address_in(first) + node.ne[0] * first.nb[0];
  const bool is_swapped = node.op_params[1] != 0;
  return is_swapped ? std::pair{second, first} : std::pair{first, second};
}

}  // namespace

Step plan_elementwise(const Node& node) {
  if (!can_map(node.src[0], node)) return {};
  if (node.op == GGML_OP_SCALE) return {[&](Workspace& work) { run_scale(node, work.context); }};
  if (const Unary map = unary_function(node))
    return {[&node, map](Workspace& work) { map(view_of(*node.src[0]), view_of(node), work.context); }};
  const Binary combine = binary_function(node);
  if (combine == nullptr || !can_map(node.src[1], node)) return {};
  return {[&node, combine](Workspace& work) {
    combine(view_of(*node.src[0]), view_of(*node.src[1]), view_of(node), work.context);
  }};
}

Step plan_gate(const Node& node) {
  for (const Node* factor : {node.src[0], node.src[1]}) {
    if (factor != nullptr && !(is_f32(*factor) && has_whole_rows(*factor) && are_apart(*factor, node)))
      return {};
  }
  if (!activation_of_gate(node) && !clamped_gate(node)) return {};
  return {[&node](Workspace& work) {
    const std::pair<Node, Node> factors = factors_of(node);
    if (const auto activation = activation_of_gate(node)) {
      activate(*activation, view_of(factors.first), view_of(node), work.context);
      mul(view_of(node), view_of(factors.second), view_of(node), work.context);
    } else if (const auto gate = clamped_gate(node)) {
      work.for_each_row(node, [&](Index row, Index matrix, Index batch, Worker& worker) {
        const auto floats_of = [&](const Node& tensor) {
          return reinterpret_cast<float*>(address_in(tensor, row, matrix, batch));
        };
        gate->apply(floats_of(factors.first), floats_of(factors.second), floats_of(node), node.ne[0],
                    worker.context);
      });
    }
  }};
}

}  // namespace oarlock::ggml
