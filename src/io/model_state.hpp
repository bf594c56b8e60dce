#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "io/record.hpp"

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
  const Source& source_of(const ModelEntry& entry) const { return sources_[position_of(entry)]; }
  const io::FileBytes& file_of(const ModelEntry& entry) const { return files[source_of(entry).file]; }
  /// Throws if the entry has a checksum, and does not match it.
  void check_data(const ModelEntry& entry) const;
  /// Reads all data. Throws unless each entry has a checksum, and matches it.
  void verify() const;

  /// The entry's contents in place, or else an aligned or converted copy that the model keeps.
  std::shared_ptr<const void> kept(const ModelEntry& entry, std::size_t alignment) const;
  /// A packed weight for one use: the model keeps no copy.
  PackedWeight passing_weight(const ModelEntry& entry, const Context& context) const;
  /// Writes the entry's contents, and lets go of its pages in the file.
  void copy_out(const ModelEntry& entry, void* out, const Context& context = {}) const;

  std::string path;
  std::vector<io::FileBytes> files;
  std::vector<ModelEntry> entries;
  Metadata metadata;

 private:
  std::size_t position_of(const ModelEntry& entry) const {
    return static_cast<std::size_t>(&entry - entries.data());
  }
  bool is_usable_in_place(const ModelEntry& entry, std::size_t alignment) const;
  std::shared_ptr<void> room_for(Index bytes) const;

  std::vector<Source> sources_;
  Index bytes_to_convert_ = 0;
  mutable std::mutex copying_;
  mutable std::map<std::size_t, std::shared_ptr<const void>> copies_;
  mutable std::shared_ptr<void> slab_;
  mutable std::span<std::byte> left_in_slab_;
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

/// Among entries that are sorted by name; null if there is none.
const ModelEntry* find_entry(std::span<const ModelEntry> entries, std::string_view name);

inline Model make_model(std::string path, std::vector<FileBytes> files,
                        std::vector<ModelState::Source> sources, Metadata metadata) {
  return detail::ModelAccess::wrap(std::make_shared<ModelState>(std::move(path), std::move(files),
                                                                std::move(sources), std::move(metadata)));
}

/// The model of one file that is already in memory, with the other parts of a split GGUF file.
Model model_of(const FileBytes& file, const LoadOptions& options = {});

/// Puts the file's path before whatever `parse` objects to.
template <class Result>
Result parsed(const FileBytes& file, Result (*parse)(Bytes)) {
  try {
    return parse(file.bytes);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", file.path, error.what());
  }
}

}  // namespace io
}  // namespace oarlock
