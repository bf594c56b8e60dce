#include "io/safetensors/json.hpp"

#include <algorithm>
#include <sstream>

namespace oarlock::io {

using namespace std::string_view_literals;

Index most_brackets(std::string_view source) { return std::max<Index>(1 << 21, std::ssize(source) / 16); }

bool has_too_many_brackets(std::string_view source) {
  return std::ranges::count(source, '[') + std::ranges::count(source, '{') > most_brackets(source);
}

JsonDocument parse_object(std::string_view source, const char* what) {
  if (has_too_many_brackets(source))
    refuse("{} has more than {} opening brackets", what, most_brackets(source));
  try {
    // Only a stream is parsed straight into a value of the caller's. It stops at the value's end.
    JsonDocument document;
    std::istringstream stream{std::string(source)};
    stream >> document.root;
    const std::size_t extra =
        source.find_first_not_of(" \t\r\n\0"sv, stream.rdbuf()->pubseekoff(0, std::ios::cur));
    if (document.root.is_object() && extra == std::string_view::npos) return document;
    if (document.root.is_object())
      refuse("{} is malformed: it is not valid JSON in UTF-8 at its byte {}", what, extra + 1);
  } catch (const json::parse_error& error) {
    refuse("{} is malformed: it is not valid JSON in UTF-8 at its byte {}", what, error.byte);
  } catch (const json::out_of_range&) {
    refuse("{} is malformed: it has a number that is out of range", what);
  }
  refuse("{} is malformed: it is not a JSON object", what);
}

Metadata parse_strings(const json& object, const char* what) {
  if (!object.is_object()) refuse("{} is malformed: it is not a JSON object", what);
  Metadata strings;
  for (const auto& [key, value] : object.get_ref<const json::object_t&>()) {
    if (!value.is_string()) refuse("{} is malformed: the value of {} is not a string", what, shown(key));
    strings.emplace(key, value.get<std::string>());
  }
  return strings;
}

bool is_utf8(std::string_view words) {
  const json given(words);
  return given.dump(-1, ' ', false, json::error_handler_t::ignore) ==
         given.dump(-1, ' ', false, json::error_handler_t::replace);
}

std::string json_string(std::string_view words) {
  try {
    return json(words).dump();
  } catch (const json::type_error&) {
    fail(ErrorCode::invalid_argument, "save: names and metadata must be UTF-8");
  }
}

std::string json_list(const std::vector<Index>& numbers) {
  std::string result;
  for (const Index number : numbers) result += (result.empty() ? "" : ",") + std::to_string(number);
  return '[' + result + ']';
}

std::string json_object(const Members& members) {
  std::string result;
  for (const auto& [key, value] : members)
    result += text("{}{}:{}", result.empty() ? "" : ",", json_string(key), value);
  return '{' + result + '}';
}

std::string shown(std::string_view name) {
  constexpr std::size_t longest = 200;
  const std::string start = std::string(name.substr(0, longest)) + (name.size() > longest ? "..." : "");
  return json(start).dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace oarlock::io
