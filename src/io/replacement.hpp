#pragma once

#include <string>

#include "io/file.hpp"

namespace oarlock::io {

/// A file that takes the place of `path` when it is committed. Until then it has no name, so that not even a
/// kill leaves it behind. Where the file system cannot do that, it has a hidden one.
class Replacement {
 public:
  explicit Replacement(std::string path);
  ~Replacement();
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;

  void write_at(Index offset, Bytes bytes);
  void commit();

 private:
  bool open_unnamed();
  void open_hidden();
  bool link_as(const std::string& name) const;

  std::string path_;
  std::string folder_;
  /// Empty while the file has no name.
  std::string hidden_path_;
  Descriptor file_;
};

/// Removes the hidden files of writers that were killed.
void remove_abandoned_files(const std::string& folder);

}  // namespace oarlock::io
