#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.hpp"
#include "io/file.hpp"
#include "oarlock/model.hpp"

// What the readers of each kind of file give.

namespace oarlock::io {

/// For a file's header and for an index.
inline constexpr Index largest_header = Index{512} << 20;

/// A stretch of a file.
struct Extent {
  Index offset = 0;
  Index size = 0;
};

/// An entry as its file describes it.
struct Record {
  /// Without its `bytes`, which belong to a model.
  ModelEntry entry;
  /// The bytes of its contents: a packed weight's, or a plain tensor's elements.
  Index size = 0;
  Extent stored = {};
  /// Of the stored bytes.
  std::optional<std::uint64_t> checksum = {};
  /// Writes the contents, if the file holds them in another form. It checks what it reads.
  std::function<void(const File&, std::span<std::byte>, const Context&)> convert = {};
};

struct Header {
  std::vector<Record> records;
  Metadata metadata;
};

/// A name from a file, fit for a one-line message.
std::string shown(std::string_view name);

template <class... Arguments>
[[noreturn]] void refuse(fmt::string_view format, const Arguments&... arguments) {
  fail(ErrorCode::bad_file, format, arguments...);
}

/// Puts the file's path before whatever `parse` objects to.
template <class Result>
Result parsed(const File& file, Result (*parse)(const File&)) {
  try {
    Result result = parse(file);
    file.check_unchanged();
    return result;
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(file.path() + ": ")) throw;
    fail(error.code(), "{}: {}", file.path(), error.what());
  }
}

inline std::string in_small_letters(std::string_view words) {
  std::string result(words);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

inline Index elements_in(const std::vector<Index>& shape) {
  return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies());
}

}  // namespace oarlock::io
