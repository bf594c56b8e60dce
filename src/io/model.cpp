#include "oarlock/model.hpp"

#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "io/model_state.hpp"
#include "io/safetensors/float8.hpp"
#include "io/stacks.hpp"

namespace oarlock {
namespace {

/// Not a function's static, whose lock a fork could leave held.
const Metadata no_metadata;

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

const std::byte* StoredBytes::data() const {
  if (model_ == nullptr) return nullptr;
  return static_cast<const std::byte*>(model_->stored(model_->entries[position_]).get());
}

std::span<const ModelEntry> Model::entries() const noexcept {
  return state_ ? state_->entries : std::span<const ModelEntry>();
}

const ModelEntry& Model::entry(std::string_view name) const {
  const ModelEntry* found = io::find_entry(entries(), name);
  if (found == nullptr)
    fail(ErrorCode::out_of_range, "{}: has no tensor {}", state_ ? state_->path() : "an empty model",
         io::shown(name));
  return *found;
}

bool Model::contains(std::string_view name) const noexcept {
  return io::find_entry(entries(), name) != nullptr;
}

const Metadata& Model::metadata() const noexcept { return state_ ? state_->metadata : no_metadata; }

std::span<const std::string> Model::files() const noexcept {
  return state_ ? state_->paths : std::span<const std::string>();
}

PackedWeight Model::weight(std::string_view name) const {
  const ModelEntry& found = entry(name);
  if (!found.layout)
    fail(ErrorCode::type_mismatch, "{}: {} is a plain tensor, not a packed weight", state_->path(),
         io::shown(name));
  std::shared_ptr<const void> memory = state_->contents(found);
  const io::Bytes bytes(static_cast<const std::byte*>(memory.get()), packed_size(*found.layout));
  return PackedWeight::borrow(bytes, *found.layout, std::move(memory));
}

std::vector<PackedWeight> Model::stack(std::string_view name) const {
  if (contains(name)) {
    fail(ErrorCode::type_mismatch,
         "{}: {} is one tensor, not a stack of packed weights; `oarlock pack` makes those", state_->path(),
         io::shown(name));
  }
  std::vector<PackedWeight> weights;
  const auto next = [&] { return io::name_in_stack(std::string(name), std::ssize(weights)); };
  do {
    weights.push_back(weight(next()));
  } while (contains(next()));
  return weights;
}

ConstView Model::tensor(std::string_view name) const {
  std::shared_ptr<const void> owner;
  return tensor(name, owner);
}

ConstView Model::tensor(std::string_view name, std::shared_ptr<const void>& owner) const {
  const ModelEntry& found = entry(name);
  const DType dtype = dtype_for_view(state_->path(), found);
  const Dims shape = shape_for_view(state_->path(), found);
  owner = state_->contents(found);
  return {owner.get(), dtype, shape};
}

Tensor Model::read(std::string_view name) const {
  const ModelEntry& found = entry(name);
  if (found.layout) {
    const PackedWeight packed = state_->passing_weight(found, {});
    Tensor values(packed.dtype(), packed.shape());
    unpack(packed, values);
    return values;
  }
  const Dims shape = shape_for_view(state_->path(), found);
  if (const auto levels = io::float8_values(found.type_name)) {
    Tensor widened(DType::bf16, shape);
    auto* values = widened.data<BFloat16>();
    // The codes wait in the upper half, which the values reach only after reading them.
    std::byte* codes = reinterpret_cast<std::byte*>(values) + widened.size();
    state_->copy_contents(found, codes);
    for (Index at = 0, count = widened.size(); at < count; ++at)
      values[at] = BFloat16((*levels)[static_cast<std::size_t>(codes[at])]);
    return widened;
  }
  Tensor copy(dtype_for_view(state_->path(), found), shape);
  state_->copy_contents(found, copy.data());
  return copy;
}

}  // namespace oarlock
