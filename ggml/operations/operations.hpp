#pragma once

#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "oarlock/storage.hpp"
#include "operations/key_lists.hpp"
#include "plan.hpp"

// Each of these plans the node that comes next, or gives an empty step if that must be left to ggml. They
// look at shapes and addresses only: values are there when the step runs.

namespace oarlock::ggml {

/// What a graph's layers find out once, as they run.
struct Shared {
  struct Frequencies {
    std::array<std::int32_t, GGML_MAX_OP_PARAMS / sizeof(std::int32_t)> parameters;
    const Node* factors;
    /// For each of the positions that a token has: radians for each pair, or none if it turns no pair.
    std::array<std::vector<double>, 4> radians;
    float magnitude;
  };

  std::vector<Frequencies> frequencies;
  /// The tokens' positions, as the last rope had them.
  std::vector<Index> positions;
  /// By the mask, the list of rows, and the numbers of queries and of batches.
  std::map<std::tuple<const Node*, const Node*, Index, Index>, std::vector<KeyList>> key_lists;
};

/// int8 for quantized weights, unless the node asks for more.
Arithmetic arithmetic_of(const Node& product);

Step plan_product(const Ahead& ahead);
Step plan_experts(const Ahead& ahead);

Step plan_flash_attention(const Node& node, const std::shared_ptr<Shared>& shared);
Step plan_spelt_out_attention(const Ahead& ahead, const std::shared_ptr<Shared>& shared);
Step plan_rope(const Node& node, const std::shared_ptr<Shared>& shared);

Step plan_norm(const Ahead& ahead);
Step plan_softmax(const Node& node);
Step plan_sum(const Node& node);

Step plan_get_rows(const Node& node);
Step plan_set_rows(const Node& node);
Step plan_copy(const Node& node);

Step plan_gate(const Node& node);
Step plan_elementwise(const Node& node);

}  // namespace oarlock::ggml
