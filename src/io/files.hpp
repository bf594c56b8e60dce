#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "core/arithmetic.hpp"

namespace oarlock::io {

using Bytes = std::span<const std::byte>;

/// A whole file in memory, aligned to a cache line or better.
struct FileBytes {
  std::string path;
  Bytes bytes;
  std::shared_ptr<const void> owner;
  bool is_mapped = false;

  /// Hands a part of the file to `use` piece by piece, and lets go of each piece's pages afterwards.
  template <class Use>
  void stream(Bytes part, const Use& use) const {
    constexpr std::size_t piece_size = std::size_t{1} << 20;
    for (std::size_t done = 0; done < part.size(); done += piece_size) {
      const Bytes piece = part.subspan(done, std::min(piece_size, part.size() - done));
      use(piece);
      release(piece);
    }
  }

  void release(Bytes part) const;
};

FileBytes map_file(const std::string& path);
FileBytes read_file(const std::string& path);

/// A file that takes the place of `path` when it is committed, and is removed if it never is.
class Replacement {
 public:
  explicit Replacement(std::string path);
  ~Replacement();
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;

  void write_at(Index offset, Bytes bytes);
  void commit();

 private:
  std::string path_;
  std::string folder_;
  std::string temporary_path_;
  int descriptor_ = -1;
};

}  // namespace oarlock::io
