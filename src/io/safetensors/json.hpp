#pragma once

#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "io/record.hpp"

namespace oarlock::io {

using nlohmann::json;

/// Owns a JSON tree. nlohmann's own destructor allocates, and so ends the process if memory has run out. This
/// one takes the tree apart from its leaves first.
struct JsonDocument {
  JsonDocument() = default;
  JsonDocument(JsonDocument&&) = default;
  ~JsonDocument() {
    const auto has_children = [](const json& value) { return value.is_structured() && !value.empty(); };
    // On the way down, each node keeps its parent in the place of its last child, so no stack is needed.
    json node = std::move(root), parent;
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

  json root;
};

/// The most opening brackets that a text of this size may have. Each can cost the parser 80 bytes, and no
/// header of tensors is so dense in them.
Index most_brackets(std::string_view source);
bool has_too_many_brackets(std::string_view source);

/// `what` names the text in a refusal.
JsonDocument parse_object(std::string_view source, const char* what);
Metadata parse_strings(const json& object, const char* what);

/// The members of a JSON object, each checked for its type.
class Fields {
 public:
  Fields(const json& object, std::string owner) : object_(object), owner_(std::move(owner)) {}

  bool has(const char* key) const { return object_.contains(key); }
  const json& object(const char* key) const { return member(key, json::value_t::object, "an object"); }
  bool flag(const char* key) const { return member(key, json::value_t::boolean, "true or false"); }
  std::string string(const char* key) const { return member(key, json::value_t::string, "a string"); }
  Index size(const char* key) const {
    return checked_size(key, member(key, json::value_t::number_unsigned, "a whole number, not negative"));
  }
  std::vector<Index> sizes(const char* key, std::optional<std::size_t> count = {}) const {
    std::vector<Index> result;
    for (const json& value : member(key, json::value_t::array, "a list"))
      result.push_back(checked_size(key, value));
    if (count && result.size() != *count)
      refuse("{} is malformed: {} must have {} numbers", owner_, key, *count);
    return result;
  }

 private:
  const json& member(const char* key, json::value_t type, const char* expected) const {
    const auto found = object_.find(key);
    if (found == object_.end() || found->type() != type)
      refuse("{} is malformed: it needs {}, as {}", owner_, key, expected);
    return *found;
  }

  Index checked_size(const char* key, const json& value) const {
    if (!value.is_number_unsigned() || value.get<std::uint64_t>() >> 63 != 0)
      refuse("{} is malformed: {} takes whole numbers from 0 to 2^63 - 1", owner_, key);
    return value;
  }

  const json& object_;
  std::string owner_;
};

// JSON is written as text, with no tree: see `JsonDocument`.

bool is_utf8(std::string_view words);
std::string json_string(std::string_view words);
std::string json_list(const std::vector<Index>& numbers);

/// The values are JSON already.
using Members = std::map<std::string, std::string>;
std::string json_object(const Members& members);

}  // namespace oarlock::io
