// The operations along a row.

#include <cmath>

#include "oarlock/rows.hpp"
#include "oarlock/vector.hpp"
#include "operations/operations.hpp"

namespace oarlock::ggml {
namespace {

/// The vector with which the node at `position` takes up the result before it, if the norm can do that too.
const Node* vector_applied(const Ahead& ahead, std::size_t position, ggml_op op) {
  if (!ahead.has(position, op)) return nullptr;
  const Node &node = ahead[position], &vector = *node.src[1];
  const bool fuses = node.src[0] == &ahead[position - 1] && ahead.is_private(position - 1) && is_f32(node) &&
                     is_f32(vector) && vector.ne[0] == node.ne[0] && ggml_nrows(&vector) == 1 &&
                     are_same_or_apart(*ahead[0].src[0], node) && are_apart(vector, node);
  return fuses ? &vector : nullptr;
}

}  // namespace

Step plan_norm(const Ahead& ahead) {
  const Node &node = ahead[0], &x = *node.src[0];
  const float eps = float_parameter(node, 0);
  if (!is_float(x) || !is_float(node) || !are_same_or_apart(x, node) || !(eps >= 0 && std::isfinite(eps)))
    return {};
  const Node* weight = vector_applied(ahead, 1, GGML_OP_MUL);
  const Node* bias =
      weight != nullptr && node.op == GGML_OP_NORM ? vector_applied(ahead, 2, GGML_OP_ADD) : nullptr;
  if (bias != nullptr && !are_apart(*weight, ahead[2])) bias = nullptr;
  const std::size_t count = bias != nullptr ? 3 : weight != nullptr ? 2 : 1;
  return {[&node, weight, bias, &y = ahead[count - 1]](Workspace& work) {
            const auto optional = [](const Node* vector) {
              return vector != nullptr ? row_of(*vector) : View();
            };
            const NormOptions options{.eps = float_parameter(node, 0)};
            if (node.op == GGML_OP_RMS_NORM)
              return rms_norm(view_of(*node.src[0]), optional(weight), view_of(y), options, work.context);
            layer_norm(view_of(*node.src[0]), optional(weight), optional(bias), view_of(y), options,
                       work.context);
          },
          count};
}

Step plan_softmax(const Node& node) {
  const Node &x = *node.src[0], *mask = node.src[1], *sinks = node.src[2];
  const float factor = float_parameter(node, 0), alibi = float_parameter(node, 1);
  if (!is_f32(x) || !is_f32(node) || !are_same_or_apart(x, node) || alibi != 0 || sinks != nullptr) return {};
  if (mask == nullptr && factor == 1)
    return {[&](Workspace& work) { softmax(view_of(x), view_of(node), -1, work.context); }};
  return {[&, mask, factor](Workspace& work) {
    work.for_each_row(node, [&](Index row, Index matrix, Index batch, Worker& worker) {
      const View y = row_of(node, row, matrix, batch);
      // The result may lie on the mask.
      const View added = view(worker.floats(node.ne[0]), y.shape());
      if (mask != nullptr)
        copy(row_of(*mask, row, matrix % mask->ne[2], batch % mask->ne[3]), added, worker.context);
      scale(factor, row_of(x, row, matrix, batch), y, worker.context);
      if (mask != nullptr) add(y, added, y, worker.context);
      softmax(y, y, -1, worker.context);
    });
  }};
}

Step plan_sum(const Node& node) {
  const Node& x = *node.src[0];
  if (!is_f32(x) || !is_f32(node) || !are_apart(x, node)) return {};
  return {[&](Workspace& work) { sum(view_of(x), view_of(node).select(3, 0), -1, work.context); }};
}

}  // namespace oarlock::ggml
