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
#include "io/files.hpp"
#include "oarlock/model.hpp"

// What the readers of each kind of file give.

namespace oarlock::io {

/// For a file's header and for an index.
inline constexpr std::size_t largest_header = std::size_t{32} << 20;

/// An entry as its file describes it.
struct Record {
  ModelEntry entry;
  /// The bytes of its contents: a packed weight's, or a plain tensor's elements.
  Index size = 0;
  std::optional<std::uint64_t> checksum = {};
  /// Writes the contents, if the file holds them in another form. It may let go of the file's pages as it
  /// goes.
  std::function<void(const FileBytes&, std::span<std::byte>, const Context&)> convert = {};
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

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline Index elements_in(const std::vector<Index>& shape) {
  return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies());
}

}  // namespace oarlock::io
