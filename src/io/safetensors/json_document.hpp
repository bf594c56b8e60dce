#pragma once

#include <nlohmann/json.hpp>
#include <utility>

namespace oarlock::io {

/// Owns a JSON tree. nlohmann's own destructor allocates, and so ends the process if memory has run out. This
/// one takes the tree apart from its leaves first.
struct JsonDocument {
  JsonDocument() = default;
  JsonDocument(JsonDocument&&) = default;
  ~JsonDocument() {
    const auto has_children = [](const nlohmann::json& value) {
      return value.is_structured() && !value.empty();
    };
    // On the way down, each node keeps its parent in the place of its last child, so no stack is needed.
    nlohmann::json node = std::move(root), parent;
    while (has_children(node) || !parent.is_null()) {
      if (has_children(node)) {
        std::swap(parent, node.back());
      } else {
        node = std::move(parent.back());
        parent.erase(std::prev(parent.end()));
      }
      std::swap(parent, node);
    }
  }

  nlohmann::json root;
};

}  // namespace oarlock::io
