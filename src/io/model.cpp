#include "oarlock/model.hpp"

#include <algorithm>
#include <utility>

#include "core/memory.hpp"
#include "core/text.hpp"
#include "io/checksum.hpp"
#include "io/model_state.hpp"

namespace oarlock {
namespace {

const ModelEntry* find(std::span<const ModelEntry> entries, std::string_view name) {
  const auto found = std::ranges::lower_bound(
      entries, name, {}, [](const ModelEntry& entry) { return std::string_view(entry.name); });
  return found != entries.end() && found->name == name ? &*found : nullptr;
}

DType dtype_for_view(const std::string& path, const ModelEntry& entry) {
  if (entry.layout)
    fail(ErrorCode::type_mismatch, "{}: {} is a packed weight, not a plain tensor", path,
         io::shown(entry.name));
  if (!entry.dtype) {
    fail(ErrorCode::unsupported, "{}: {} is {}, which Oarlock has no element type for", path,
         io::shown(entry.name), entry.type_name);
  }
  if (entry.shape.size() > max_rank) {
    fail(ErrorCode::unsupported, "{}: {} has {} axes, past the limit of {}", path, io::shown(entry.name),
         entry.shape.size(), max_rank);
  }
  return *entry.dtype;
}

}  // namespace

ModelState::ModelState(std::string given_path, std::vector<io::FileBytes> given_files,
                       std::vector<Source> sources, Metadata given_metadata)
    : path(std::move(given_path)), files(std::move(given_files)), metadata(std::move(given_metadata)) {
  std::ranges::sort(sources, {},
                    [](const Source& source) { return std::string_view(source.record.entry.name); });
  for (Source& source : sources) {
    if (!entries.empty() && entries.back().name == source.record.entry.name)
      fail(ErrorCode::bad_file, "{}: tensor {} is in two shards", path, io::shown(entries.back().name));
    entries.push_back(std::move(source.record.entry));
    file_numbers_.push_back(source.file);
    checksums_.push_back(source.record.checksum);
  }
}

void ModelState::check_data(const ModelEntry& entry) const {
  const std::optional<std::uint64_t>& expected = checksums_[position_of(entry)];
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
    if (!checksums_[position_of(entry)]) {
      fail(ErrorCode::unsupported, "{}: has no checksums to verify, since Oarlock did not write it",
           file_of(entry).path);
    }
    check_data(entry);
  }
}

std::shared_ptr<const void> ModelState::aligned(const ModelEntry& entry, std::size_t alignment) const {
  if (reinterpret_cast<std::uintptr_t>(entry.bytes.data()) % alignment == 0)
    return {file_of(entry).owner, entry.bytes.data()};
  const std::lock_guard lock(copying_);
  std::shared_ptr<const void>& copy = copies_[position_of(entry)];
  if (!copy) {
    const std::shared_ptr<void> memory = allocate(std::ssize(entry.bytes));
    copy_out(entry, memory.get());
    copy = memory;
  }
  return copy;
}

void ModelState::copy_out(const ModelEntry& entry, void* out) const {
  auto* next = static_cast<std::byte*>(out);
  file_of(entry).stream(entry.bytes, [&](io::Bytes piece) { next = std::ranges::copy(piece, next).out; });
}

std::span<const ModelEntry> Model::entries() const noexcept {
  return state_ ? state_->entries : std::span<const ModelEntry>();
}

const ModelEntry& Model::entry(std::string_view name) const {
  const ModelEntry* found = find(entries(), name);
  if (found == nullptr)
    fail(ErrorCode::out_of_range, "{}: has no tensor {}", state_ ? state_->path : "an empty model",
         io::shown(name));
  return *found;
}

bool Model::contains(std::string_view name) const noexcept { return find(entries(), name) != nullptr; }

const Metadata& Model::metadata() const noexcept {
  static const Metadata none;
  return state_ ? state_->metadata : none;
}

PackedWeight Model::weight(std::string_view name) const {
  const ModelEntry& found = entry(name);
  if (!found.layout)
    fail(ErrorCode::type_mismatch, "{}: {} is a plain tensor, not a packed weight", state_->path,
         io::shown(name));
  std::shared_ptr<const void> memory = state_->aligned(found, 8);
  const io::Bytes bytes(static_cast<const std::byte*>(memory.get()), found.bytes.size());
  return PackedWeight::borrow(bytes, *found.layout, std::move(memory));
}

ConstView Model::tensor(std::string_view name) const {
  const ModelEntry& found = entry(name);
  const DType dtype = dtype_for_view(state_->path, found);
  return {state_->aligned(found, size_of(dtype)).get(), dtype, Dims(found.shape)};
}

Tensor Model::read(std::string_view name) const {
  const ModelEntry& found = entry(name);
  if (found.layout) {
    const PackedWeight packed = weight(name);
    Tensor values(packed.dtype(), packed.shape());
    unpack(packed, values);
    state_->file_of(found).release(found.bytes);
    return values;
  }
  const DType dtype = dtype_for_view(state_->path, found);
  Tensor copy(dtype, Dims(found.shape));
  state_->copy_out(found, copy.data());
  return copy;
}

}  // namespace oarlock
