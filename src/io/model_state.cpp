#include "io/model_state.hpp"

#include <algorithm>
#include <utility>

#include "core/memory.hpp"
#include "core/text.hpp"
#include "io/checksum.hpp"
#include "io/safetensors/schemes.hpp"

namespace oarlock {
namespace {

/// A piece is hashed while it is still in the second-level cache.
constexpr Index piece_bytes = Index{256} << 10;
constexpr Index largest_small_tensor = Index{256} << 10;

std::size_t alignment_of_stored(const io::Record& record) {
  if (record.convert) return 1;
  if (record.entry.layout) return 8;
  return record.entry.dtype ? size_of(*record.entry.dtype) : 1;
}

}  // namespace

const ModelEntry* io::find_entry(std::span<const ModelEntry> entries, std::string_view name) {
  const auto found = std::ranges::lower_bound(
      entries, name, {}, [](const ModelEntry& entry) { return std::string_view(entry.name); });
  return found != entries.end() && found->name == name ? &*found : nullptr;
}

ModelState::ModelState(std::vector<std::string> given_paths, std::vector<Source> sources,
                       Metadata given_metadata, io::Origin given_origin)
    : paths(std::move(given_paths)),
      metadata(std::move(given_metadata)),
      origin(std::move(given_origin)),
      sources_(std::move(sources)),
      taken_(sources_.size()) {
  std::ranges::sort(sources_, {},
                    [](const Source& source) { return std::string_view(source.record.entry.name); });
  entries.reserve(sources_.size());
  for (const auto& [record, file] : sources_) {
    if (!entries.empty() && entries.back().name == record.entry.name) {
      fail(ErrorCode::bad_file, "{}: tensor {} is {}", path(), io::shown(record.entry.name),
           file != source_of(entries.back()).file ? "in two shards" : "there twice");
    }
    entries.push_back(record.entry);
    ModelAccess::bind(entries.back().bytes, *this, entries.size() - 1, record.stored.size);
    slabs_for(record.size).expect(record.size);
  }
  io::mark_schemes(entries);
}

io::Slabs& ModelState::slabs_for(Index bytes) const {
  return bytes <= largest_small_tensor ? small_slabs_ : large_slabs_;
}

void ModelState::read_checked(const ModelEntry& entry, std::byte* out,
                              const std::function<void(io::Bytes)>& use) const {
  const auto& [record, file] = source_of(entry);
  const Scratch buffer(out == nullptr ? piece_bytes : 0);
  io::Checksum checksum;
  for (Index done = 0; done < record.stored.size; done += piece_bytes) {
    const std::span piece(out == nullptr ? buffer.data() : out + done,
                          static_cast<std::size_t>(std::min(piece_bytes, record.stored.size - done)));
    file->read(record.stored.offset + done, piece);
    if (record.checksum) checksum.add(piece);
    if (use) use(piece);
  }
  if (!record.checksum) return file->check_untouched();
  file->check_unchanged();
  if (checksum.value() != *record.checksum) {
    fail(ErrorCode::bad_file, "{}: tensor {} is damaged: its data does not match its checksum", file->path(),
         io::shown(entry.name));
  }
  taken(entry).is_checked = true;
}

void ModelState::verify(bool keeps_data) const {
  for (const auto& [record, file] : sources_) {
    if (!record.checksum)
      fail(ErrorCode::unsupported, "{}: has no checksums to verify, since Oarlock did not write it",
           file->path());
  }
  for (const ModelEntry& entry : entries) {
    if (keeps_data) {
      stored(entry);
    } else {
      read_checked(entry, nullptr);
    }
  }
}

const std::shared_ptr<const void>& ModelState::stored(const ModelEntry& entry) const {
  return taken(entry).stored.get([&]() -> std::shared_ptr<const void> {
    const Source& source = source_of(entry);
    const io::Extent extent = source.record.stored;
    std::shared_ptr<const void> in_place = source.file->in_place(extent.offset);
    if (in_place &&
        reinterpret_cast<std::uintptr_t>(in_place.get()) % alignment_of_stored(source.record) == 0) {
      if (source.record.checksum) {
        read_checked(entry, nullptr);
      } else {
        source.file->check_untouched();
      }
      return in_place;
    }
    const std::shared_ptr<void> memory = slabs_for(extent.size).room_for(extent.size, !entry.layout);
    read_checked(entry, static_cast<std::byte*>(memory.get()));
    return memory;
  });
}

const std::shared_ptr<const void>& ModelState::contents(const ModelEntry& entry) const {
  const io::Record& record = source_of(entry).record;
  const auto convert = [&] {
    std::shared_ptr<void> memory = slabs_for(record.size).room_for(record.size, !entry.layout);
    copy_contents(entry, memory.get());
    return memory;
  };
  const std::shared_ptr<const void>& kept =
      record.convert ? taken(entry).converted.get(convert) : stored(entry);
  count_as_kept(entry);
  return kept;
}

void ModelState::count_as_kept(const ModelEntry& entry) const {
  if (taken(entry).is_counted.exchange(true) || ++kept_count_ < entries.size()) return;
  for (const Source& source : sources_) source.file->let_go();
}

const std::byte* ModelState::kept_contents(const ModelEntry& entry) const {
  return (source_of(entry).record.convert ? taken(entry).converted : taken(entry).stored).data();
}

PackedWeight ModelState::passing_weight(const ModelEntry& entry, const Context& context) const {
  const Index size = source_of(entry).record.size;
  const std::byte* data = kept_contents(entry);
  std::shared_ptr<void> memory;
  if (data == nullptr) {
    memory = allocate(size);
    copy_contents(entry, memory.get(), context);
    data = static_cast<const std::byte*>(memory.get());
  }
  return PackedWeight::borrow({data, static_cast<std::size_t>(size)}, entry.layout.value(), memory);
}

void ModelState::copy_contents(const ModelEntry& entry, void* out, const Context& context) const {
  const auto& [record, file] = source_of(entry);
  const std::span target(static_cast<std::byte*>(out), static_cast<std::size_t>(record.size));
  if (const std::byte* kept = kept_contents(entry)) {
    std::copy_n(kept, target.size(), target.data());
  } else if (record.convert) {
    record.convert(*file, target, context);
  } else {
    read_checked(entry, target.data());
  }
}

void ModelState::copy_stored_part(const ModelEntry& entry, Index offset, std::span<std::byte> out) const {
  if (const std::byte* kept = taken(entry).stored.data()) {
    std::copy_n(kept + offset, out.size(), out.data());
    return;
  }
  const auto& [record, file] = source_of(entry);
  if (record.checksum && !taken(entry).is_checked) read_checked(entry, nullptr);
  file->read(record.stored.offset + offset, out);
  file->check_untouched();
}

void ModelState::stream_stored(const ModelEntry& entry, const std::function<void(io::Bytes)>& use) const {
  if (const std::byte* kept = taken(entry).stored.data()) return use({kept, entry.bytes.size()});
  read_checked(entry, nullptr, use);
}

}  // namespace oarlock
