#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tensors.hpp"
#include "write_order.hpp"

// Attention's bits depend on where a key falls in its list. A mask over llama.cpp's cache also spans other
// sequences' cells and padding, so it is turned into lists that hold one sequence's keys, oldest first.

namespace oarlock::ggml {

/// Neighbouring queries of one batch, and the keys that they see.
struct KeyList {
  Index batch;
  Index first_query;
  Index queries;
  /// As `AttentionOptions` has them. With no ranges, the mask itself applies.
  std::vector<std::int32_t> rows = {};
  std::vector<std::int32_t> ranges = {};
  /// What the mask adds, as [queries, rows]. Empty if it only hides.
  std::vector<float> addends = {};
};

struct MaskedKeys {
  const Node& q;
  const Node& k;
  /// Each of these may be null. `rows` gives k's row for each column of the mask.
  const Node* mask;
  const Node* rows;
  const WriteOrder* order;

  Index row_at(Index column, Index batch) const;
  Index batch_of_keys(Index batch) const { return batch / (q.ne[3] / k.ne[3]); }
};

/// `positions` are the queries', if they are known.
std::vector<KeyList> list_keys(const MaskedKeys& keys, std::span<const Index> positions);

}  // namespace oarlock::ggml
