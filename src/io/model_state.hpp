#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "io/model_memory.hpp"
#include "io/origin.hpp"
#include "io/record.hpp"

namespace oarlock {

/// An entry has *stored* bytes, which lie in its file, and *contents*, which a caller uses. They are the same
/// unless its record converts them. Whatever comes from a file is checked before a call returns.
struct detail::ModelState {
  /// A record, and the file that holds it.
  struct Source {
    io::Record record;
    std::shared_ptr<const io::File> file;
  };

  /// The first path is that of the file that was asked for.
  ModelState(std::vector<std::string> given_paths, std::vector<Source> sources, Metadata given_metadata,
             io::Origin given_origin);

  const std::string& path() const { return paths.front(); }
  /// `entry` is one of `entries`, here and below.
  const Source& source_of(const ModelEntry& entry) const { return sources_[position_of(entry)]; }
  /// Throws unless each entry has a checksum, and matches it.
  void verify(bool keeps_data) const;

  /// These two are read when first asked for, and kept.
  const std::shared_ptr<const void>& stored(const ModelEntry& entry) const;
  const std::shared_ptr<const void>& contents(const ModelEntry& entry) const;

  /// The rest keep nothing.
  PackedWeight passing_weight(const ModelEntry& entry, const Context& context) const;
  void copy_contents(const ModelEntry& entry, void* out, const Context& context = {}) const;
  void copy_stored_part(const ModelEntry& entry, Index offset, std::span<std::byte> out) const;
  /// Damage shows only after the last piece.
  void stream_stored(const ModelEntry& entry, const std::function<void(io::Bytes)>& use) const;

  std::vector<std::string> paths;
  std::vector<ModelEntry> entries;
  Metadata metadata;
  io::Origin origin;

 private:
  struct Taken {
    io::KeptMemory stored, converted;
    std::atomic<bool> is_checked = false, is_counted = false;
  };

  std::size_t position_of(const ModelEntry& entry) const {
    return static_cast<std::size_t>(&entry - entries.data());
  }
  Taken& taken(const ModelEntry& entry) const { return taken_[position_of(entry)]; }
  const std::byte* kept_contents(const ModelEntry& entry) const;
  /// Closes the files once every entry's contents are kept.
  void count_as_kept(const ModelEntry& entry) const;
  io::Slabs& slabs_for(Index bytes) const;
  /// Reads all stored bytes into `out`, or if that is null through a buffer. `use` sees each piece.
  void read_checked(const ModelEntry& entry, std::byte* out,
                    const std::function<void(io::Bytes)>& use = {}) const;

  std::vector<Source> sources_;
  mutable std::vector<Taken> taken_;
  mutable std::atomic<std::size_t> kept_count_ = 0;
  /// Apart, so that a bias that outlives its model does not hold on to matrices.
  mutable io::Slabs small_slabs_, large_slabs_;
};

using detail::ModelState;

struct detail::ModelAccess {
  static const ModelState* state(const Model& model) { return model.state_.get(); }
  static Model wrap(std::shared_ptr<const ModelState> state) {
    Model model;
    model.state_ = std::move(state);
    return model;
  }
  static void bind(StoredBytes& bytes, const ModelState& state, std::size_t position, Index size) {
    bytes.model_ = &state;
    bytes.position_ = position;
    bytes.size_ = static_cast<std::size_t>(size);
  }
};

namespace io {

/// Among entries that are sorted by name; null if there is none.
const ModelEntry* find_entry(std::span<const ModelEntry> entries, std::string_view name);

/// Of a model that is not empty.
inline const ModelState& state_in(const Model& model) { return *detail::ModelAccess::state(model); }

/// A model of other entries, from the same files.
inline Model remade(const ModelState& state, std::vector<ModelState::Source> sources) {
  return detail::ModelAccess::wrap(
      std::make_shared<ModelState>(state.paths, std::move(sources), state.metadata, state.origin));
}

/// The model of one file, with the other parts of a split GGUF file.
Model model_of(const std::shared_ptr<const File>& file, Access access = Access::on_demand);

}  // namespace io
}  // namespace oarlock
