#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/record.hpp"
#include "oarlock/error.hpp"

namespace oarlock::io {

/// Where a model lay when it was loaded, and what lay beside it. A later rename changes none of this.
class Origin {
 public:
  /// The first path is that of the file that was asked for.
  Origin(const std::vector<std::string>& paths, const Metadata& metadata);

  /// The texts of a checkpoint's config.json and its like, by name: those that its metadata keeps, or else
  /// those that lay beside it. A GGUF model has none. Throws if one could not be read.
  const Metadata& config_files() const;

  /// Whether writing to `path` would replace one of the model's files, or a file in its folder that Oarlock
  /// did not write.
  bool is_harmed_by_writing(const std::string& path) const;

 private:
  bool is_in_folder(const std::string& path, FileId id) const;

  std::string folder_;
  std::vector<FileId> files_, folders_;
  Metadata config_files_;
  /// It waits until they are needed, since a model opens whatever lies beside it.
  std::optional<Error> config_error_;
};

}  // namespace oarlock::io
