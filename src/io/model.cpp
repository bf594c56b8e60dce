#include "oarlock/model.hpp"

#include <algorithm>
#include <utility>

#include "core/memory.hpp"
#include "core/text.hpp"
#include "io/checksum.hpp"
#include "io/model_state.hpp"
#include "io/safetensors/float8.hpp"
#include "io/safetensors/schemes.hpp"

namespace oarlock {
namespace {

/// Converted weights share slabs of this size, and with them huge pages.
constexpr Index slab_bytes = Index{32} << 20;

Dims shape_for_view(const std::string& path, const ModelEntry& entry) {
  if (entry.shape.size() > max_rank) {
    fail(ErrorCode::unsupported, "{}: {} has {} axes, past the limit of {}", path, io::shown(entry.name),
         entry.shape.size(), max_rank);
  }
  return Dims(entry.shape);
}

DType dtype_for_view(const std::string& path, const ModelEntry& entry) {
  if (entry.layout)
    fail(ErrorCode::type_mismatch, "{}: {} is a packed weight, not a plain tensor", path,
         io::shown(entry.name));
  if (!entry.dtype) {
    fail(ErrorCode::unsupported, "{}: {} is {}, which Oarlock has no element type for", path,
         io::shown(entry.name), entry.type_name);
  }
  return *entry.dtype;
}

}  // namespace

const ModelEntry* io::find_entry(std::span<const ModelEntry> entries, std::string_view name) {
  const auto found = std::ranges::lower_bound(
      entries, name, {}, [](const ModelEntry& entry) { return std::string_view(entry.name); });
  return found != entries.end() && found->name == name ? &*found : nullptr;
}

ModelState::ModelState(std::string given_path, std::vector<io::FileBytes> given_files,
                       std::vector<Source> sources, Metadata given_metadata)
    : path(std::move(given_path)),
      files(std::move(given_files)),
      metadata(std::move(given_metadata)),
      sources_(std::move(sources)) {
  std::ranges::sort(sources_, {},
                    [](const Source& source) { return std::string_view(source.record.entry.name); });
  for (const auto& [record, file] : sources_) {
    if (!entries.empty() && entries.back().name == record.entry.name) {
      fail(ErrorCode::bad_file, "{}: tensor {} is {}", path, io::shown(record.entry.name),
           file != source_of(entries.back()).file ? "in two shards" : "there twice");
    }
    entries.push_back(record.entry);
    if (record.convert) bytes_to_convert_ += round_up(record.size, cache_line);
  }
  io::mark_schemes(entries);
}

void ModelState::check_data(const ModelEntry& entry) const {
  const std::optional<std::uint64_t>& expected = source_of(entry).record.checksum;
  if (!expected) return;
  io::Checksum checksum;
  file_of(entry).stream(entry.bytes, [&](io::Bytes piece) { checksum.add(piece); });
  if (checksum.value() != *expected) {
    fail(ErrorCode::bad_file, "{}: tensor {} is damaged: its data does not match its checksum",
         file_of(entry).path, io::shown(entry.name));
  }
}

void ModelState::verify() const {
  for (const ModelEntry& entry : entries) {
    if (!source_of(entry).record.checksum) {
      fail(ErrorCode::unsupported, "{}: has no checksums to verify, since Oarlock did not write it",
           file_of(entry).path);
    }
    check_data(entry);
  }
}

bool ModelState::is_usable_in_place(const ModelEntry& entry, std::size_t alignment) const {
  return !source_of(entry).record.convert &&
         reinterpret_cast<std::uintptr_t>(entry.bytes.data()) % alignment == 0;
}

std::shared_ptr<void> ModelState::room_for(Index bytes) const {
  const Index slab_size = std::min(slab_bytes, bytes_to_convert_);
  bytes = round_up(std::max<Index>(bytes, 1), cache_line);
  if (bytes > slab_size / 4) return allocate(bytes);
  if (bytes > std::ssize(left_in_slab_)) {
    slab_ = allocate(slab_size);
    left_in_slab_ = {static_cast<std::byte*>(slab_.get()), static_cast<std::size_t>(slab_size)};
  }
  return {slab_, std::exchange(left_in_slab_, left_in_slab_.subspan(static_cast<std::size_t>(bytes))).data()};
}

std::shared_ptr<const void> ModelState::kept(const ModelEntry& entry, std::size_t alignment) const {
  if (is_usable_in_place(entry, alignment)) return {file_of(entry).owner, entry.bytes.data()};
  const std::lock_guard lock(copying_);
  std::shared_ptr<const void>& copy = copies_[position_of(entry)];
  if (!copy) {
    const std::shared_ptr<void> memory = room_for(source_of(entry).record.size);
    copy_out(entry, memory.get());
    copy = memory;
  }
  return copy;
}

PackedWeight ModelState::passing_weight(const ModelEntry& entry, const Context& context) const {
  if (is_usable_in_place(entry, 8)) return PackedWeight::borrow(entry.bytes, entry.layout.value());
  const Index size = source_of(entry).record.size;
  const std::shared_ptr<void> memory = allocate(size);
  copy_out(entry, memory.get(), context);
  return PackedWeight::borrow({static_cast<const std::byte*>(memory.get()), static_cast<std::size_t>(size)},
                              entry.layout.value(), memory);
}

void ModelState::copy_out(const ModelEntry& entry, void* out, const Context& context) const {
  auto* next = static_cast<std::byte*>(out);
  if (const io::Record& record = source_of(entry).record; record.convert) {
    record.convert(file_of(entry), {next, static_cast<std::size_t>(record.size)}, context);
    return file_of(entry).release(entry.bytes);
  }
  file_of(entry).stream(entry.bytes, [&](io::Bytes piece) { next = std::ranges::copy(piece, next).out; });
}

std::span<const ModelEntry> Model::entries() const noexcept {
  return state_ ? state_->entries : std::span<const ModelEntry>();
}

const ModelEntry& Model::entry(std::string_view name) const {
  const ModelEntry* found = io::find_entry(entries(), name);
  if (found == nullptr)
    fail(ErrorCode::out_of_range, "{}: has no tensor {}", state_ ? state_->path : "an empty model",
         io::shown(name));
  return *found;
}

bool Model::contains(std::string_view name) const noexcept {
  return io::find_entry(entries(), name) != nullptr;
}

const Metadata& Model::metadata() const noexcept {
  static const Metadata none;
  return state_ ? state_->metadata : none;
}

PackedWeight Model::weight(std::string_view name) const {
  const ModelEntry& found = entry(name);
  if (!found.layout)
    fail(ErrorCode::type_mismatch, "{}: {} is a plain tensor, not a packed weight", state_->path,
         io::shown(name));
  std::shared_ptr<const void> memory = state_->kept(found, 8);
  const io::Bytes bytes(static_cast<const std::byte*>(memory.get()), packed_size(*found.layout));
  return PackedWeight::borrow(bytes, *found.layout, std::move(memory));
}

ConstView Model::tensor(std::string_view name) const {
  const ModelEntry& found = entry(name);
  const DType dtype = dtype_for_view(state_->path, found);
  const Dims shape = shape_for_view(state_->path, found);
  return {state_->kept(found, size_of(dtype)).get(), dtype, shape};
}

Tensor Model::read(std::string_view name) const {
  const ModelEntry& found = entry(name);
  if (found.layout) {
    const PackedWeight packed = state_->passing_weight(found, {});
    Tensor values(packed.dtype(), packed.shape());
    unpack(packed, values);
    state_->file_of(found).release(found.bytes);
    return values;
  }
  const Dims shape = shape_for_view(state_->path, found);
  if (const auto levels = io::float8_values(found.type_name)) {
    Tensor widened(DType::bf16, shape);
    auto* next = widened.data<BFloat16>();
    state_->file_of(found).stream(found.bytes, [&](io::Bytes piece) {
      for (const std::byte code : piece) *next++ = BFloat16((*levels)[static_cast<std::size_t>(code)]);
    });
    return widened;
  }
  Tensor copy(dtype_for_view(state_->path, found), shape);
  state_->copy_out(found, copy.data());
  return copy;
}

}  // namespace oarlock
