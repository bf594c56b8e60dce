#pragma once

#include <functional>
#include <span>
#include <vector>

#include "fusions.hpp"
#include "workspace.hpp"

namespace oarlock::ggml {

/// What runs one node, or several that are fused. An empty one leaves the node to ggml.
struct Step {
  std::function<void(Workspace&)> run = {};
  std::size_t nodes = 1;
  /// Whether it has seen to its nodes' first operands itself, so that packed ones may stay so.
  bool takes_weights = false;

  explicit operator bool() const { return run != nullptr; }
};

/// A graph as steps. Making it packs the weights that are new, and gets back the bytes that it needs.
class Plan {
 public:
  struct Entry {
    Step step;
    std::span<Node* const> nodes;
  };

  explicit Plan(const ggml_cgraph& graph);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  std::span<const Entry> entries() const { return entries_; }

 private:
  std::vector<Node*> nodes_;
  std::vector<Entry> entries_;
};

}  // namespace oarlock::ggml
