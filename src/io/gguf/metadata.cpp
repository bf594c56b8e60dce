#include "io/gguf/metadata.hpp"

#include <array>
#include <charconv>
#include <cmath>

namespace oarlock::io::gguf {
namespace {

constexpr std::uint64_t most_keys = 1 << 16;
constexpr std::size_t longest_name = 1024;
constexpr int deepest_nesting = 8;

enum class ValueType : std::uint32_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  boolean,
  string,
  array,
  u64,
  i64,
  f64
};

/// The bytes of the first character, which is not ASCII, or 0 if they are not UTF-8.
std::size_t character_size(std::string_view words) {
  const auto byte = [&](std::size_t at) {
    return at < words.size() ? static_cast<unsigned char>(words[at]) : 0;
  };
  const int first = byte(0);
  // The second byte's range rules out long forms, surrogates and what lies past U+10FFFF.
  const int least = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
  const int most = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
  if (first < 0xC2 || first > 0xF4 || byte(1) < least || byte(1) > most) return 0;
  const std::size_t size = first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
  for (std::size_t at = 2; at < size; ++at) {
    if ((byte(at) & 0xC0) != 0x80) return 0;
  }
  return size;
}

/// A vocabulary has 10⁵ strings, which a JSON tree would make the slowest part of opening a model.
void append_text(std::string_view words, bool is_json, std::string& out) {
  std::size_t copied = 0;
  for (std::size_t at = 0; at < words.size();) {
    const auto first = static_cast<unsigned char>(words[at]);
    const std::size_t size = first < 0x80 ? 1 : character_size(words.substr(at));
    if (size > 0 && !(is_json && (first < ' ' || first == '"' || first == '\\'))) {
      at += size;
      continue;
    }
    out += words.substr(copied, at - copied);
    out += size == 0 ? "\uFFFD" : first < ' ' ? text("\\u{:04x}", int{first}) : std::string{'\\', words[at]};
    copied = ++at;
  }
  out += words.substr(copied);
}

class ValueReader {
 public:
  ValueReader(Cursor& cursor, const std::string& key)
      : cursor_(cursor), what_("the value of " + shown(key)) {}

  std::string read() && {
    append(cursor_.number<ValueType>(what_), 0);
    return std::move(out_);
  }

 private:
  void append(ValueType type, int depth) {
    switch (type) {
      case ValueType::u8: return append_number<std::uint8_t>();
      case ValueType::i8: return append_number<std::int8_t>();
      case ValueType::u16: return append_number<std::uint16_t>();
      case ValueType::i16: return append_number<std::int16_t>();
      case ValueType::u32: return append_number<std::uint32_t>();
      case ValueType::i32: return append_number<std::int32_t>();
      case ValueType::u64: return append_number<std::uint64_t>();
      case ValueType::i64: return append_number<std::int64_t>();
      case ValueType::f32: return append_number<float>();
      case ValueType::f64: return append_number<double>();
      case ValueType::boolean: out_ += cursor_.number<std::uint8_t>(what_) != 0 ? "true" : "false"; return;
      case ValueType::string: return append_string(depth > 0);
      case ValueType::array: return append_array(depth + 1);
    }
    refuse("{} has the unknown type {}", what_, static_cast<std::uint32_t>(type));
  }

  template <class T>
  void append_number() {
    const T value = cursor_.number<T>(what_);
    if (!std::isfinite(value)) {
      out_ += std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
      return;
    }
    std::array<char, 32> digits{};
    out_.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
  }

  void append_string(bool is_json) {
    if (is_json) out_ += '"';
    append_text(cursor_.string(what_), is_json, out_);
    if (is_json) out_ += '"';
  }

  void append_array(int depth) {
    if (depth > deepest_nesting) refuse("{} has arrays nested past the limit of {}", what_, deepest_nesting);
    const auto type = cursor_.number<ValueType>(what_);
    const auto count = cursor_.number<std::uint64_t>(what_);
    cursor_.expect(count, 1, what_);
    out_ += '[';
    for (std::uint64_t index = 0; index < count; ++index) {
      if (index > 0) out_ += ',';
      append(type, depth);
    }
    out_ += ']';
  }

  Cursor& cursor_;
  std::string what_;
  std::string out_;
};

}  // namespace

std::string read_name(Cursor& cursor, std::string_view what) {
  const std::string_view given = cursor.string(what);
  if (given.size() > longest_name)
    refuse("{} has {} bytes, past the limit of {}: {}", what, given.size(), longest_name, shown(given));
  std::string name;
  append_text(given, false, name);
  if (name != given) refuse("{} is not UTF-8: {}", what, shown(given));
  return name;
}

Metadata read_metadata(Cursor& cursor, std::uint64_t count) {
  if (count > most_keys) refuse("has {} metadata keys, past the limit of {}", count, most_keys);
  Metadata metadata;
  while (metadata.size() < count) {
    const std::string key = read_name(cursor, "a metadata key");
    if (!metadata.emplace(key, ValueReader(cursor, key).read()).second)
      refuse("is inconsistent: it has the metadata key {} twice", shown(key));
  }
  return metadata;
}

}  // namespace oarlock::io::gguf
