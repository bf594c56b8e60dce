#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "oarlock/model.hpp"

// What a model's tensors are for, as far as their names and its configuration tell.

namespace oarlock::cli {

/// Each pattern covers a whole name, with the shell's wildcards.
bool matches(const std::vector<std::string>& patterns, const ModelEntry& entry);

/// Plain, with elements, and not a part of a quantized weight.
bool is_float_tensor(const ModelEntry& entry);
/// A packed weight, or such a tensor with two axes.
bool is_weight(const ModelEntry& entry);
/// A matrix that is known to be a layer's weight or an embedding. Biases, gains and other tables can have two
/// axes too.
bool is_layer_weight(const ModelEntry& entry);
/// [experts, outputs, inputs]
bool is_stack_of_experts(const ModelEntry& entry);
/// It picks a token's experts, so a small error changes which of them run.
bool is_router(const ModelEntry& entry);

/// Knows a model's embeddings and output layer, whose errors go straight into the logits.
class Vocabulary {
 public:
  Vocabulary() = default;
  explicit Vocabulary(const Model& model);

  bool is_embedding_or_output(const ModelEntry& entry) const;

 private:
  bool has_side_of_size(const ModelEntry& entry) const;

  /// 0 if it is not known, or would not tell weights apart.
  std::int64_t size_ = 0;
};

}  // namespace oarlock::cli
