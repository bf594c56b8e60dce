#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "io/safetensors/header.hpp"
#include "oarlock/model.hpp"

namespace oarlock {

struct detail::ModelState {
  /// A record, and which of the files holds it.
  struct Source {
    io::Record record;
    std::size_t file;
  };

  ModelState(std::string given_path, std::vector<io::FileBytes> given_files, std::vector<Source> sources,
             Metadata given_metadata);

  /// `entry` is one of `entries`, here and below.
  const io::FileBytes& file_of(const ModelEntry& entry) const {
    return files[file_numbers_[position_of(entry)]];
  }
  /// Throws if the entry has a checksum, and does not match it.
  void check_data(const ModelEntry& entry) const;
  /// Reads all data. Throws unless each entry has a checksum, and matches it.
  void verify() const;
  /// The entry's bytes in place, or else an aligned copy that is kept.
  std::shared_ptr<const void> aligned(const ModelEntry& entry, std::size_t alignment) const;
  void copy_out(const ModelEntry& entry, void* out) const;

  std::string path;
  std::vector<io::FileBytes> files;
  std::vector<ModelEntry> entries;
  Metadata metadata;

 private:
  std::size_t position_of(const ModelEntry& entry) const {
    return static_cast<std::size_t>(&entry - entries.data());
  }

  std::vector<std::size_t> file_numbers_;
  std::vector<std::optional<std::uint64_t>> checksums_;
  mutable std::mutex copying_;
  mutable std::map<std::size_t, std::shared_ptr<const void>> copies_;
};

using detail::ModelState;

struct detail::ModelAccess {
  static const ModelState* state(const Model& model) { return model.state_.get(); }
  static Model wrap(std::shared_ptr<const ModelState> state) {
    Model model;
    model.state_ = std::move(state);
    return model;
  }
};

namespace io {

/// The model of one file that is already in memory.
Model model_of(FileBytes file);

}  // namespace io
}  // namespace oarlock
