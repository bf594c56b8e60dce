#include <array>
#include <cstring>

#include "core/memory.hpp"
#include "core/shapes.hpp"
#include "backends/cuda/weights.hpp"
#include "weights/encode.hpp"
#include "weights/panels.hpp"
#include "oarlock/packed.hpp"

namespace oarlock {
namespace {

constexpr std::array<std::string_view, 8> storage_names{"as_given", "exact", "f64",  "f32",
                                                        "bf16",     "f16",   "int8", "int4"};

}  // namespace

std::string_view name_of(Storage storage) noexcept {
  const auto index = static_cast<std::size_t>(storage);
  return index < storage_names.size() ? storage_names[index] : "unknown";
}

Storage storage_named(std::string_view name) {
  for (std::size_t index = 0; index < storage_names.size(); ++index) {
    if (storage_names[index] == name) return static_cast<Storage>(index);
  }
  fail(ErrorCode::invalid_argument,
       "storage is '{}' but must be f64, f32, bf16, f16, int8, int4, exact or as_given", name);
}

std::size_t packed_size(const PackedLayout& layout) {
  refuse_vendor_format("packed weight", layout.version == vendor_layout_version);
  if (layout.version != packed_layout_version) {
    fail(ErrorCode::unsupported, "packed weight: the layout's version is {} but this release reads {}",
         layout.version, packed_layout_version);
  }
  if (layout.storage < Storage::f64 || layout.storage > Storage::int4) {
    fail(ErrorCode::invalid_argument, "packed weight: a layout's storage cannot be {}",
         name_of(layout.storage));
  }
  if (layout.outputs < 0 || layout.inputs < 0) {
    fail(ErrorCode::invalid_argument, "packed weight: shape [{}, {}] has a negative size", layout.outputs,
         layout.inputs);
  }
  if (!is_quantized(layout.storage) && (layout.group_size != 0 || layout.has_zero_points)) {
    fail(ErrorCode::invalid_argument, "packed weight: only int8 and int4 have groups, but the storage is {}",
         name_of(layout.storage));
  }
  constexpr Index longest = Index{1} << 56;
  if (layout.group_size < 0 || layout.group_size % 8 != 0 || layout.group_size > longest) {
    fail(ErrorCode::invalid_argument, "packed weight: group_size is {} but must be a multiple of 8",
         layout.group_size);
  }
  Index bound = 0;
  if (layout.outputs > longest || layout.inputs > longest ||
      __builtin_mul_overflow(layout.outputs + 16, (layout.inputs + 16) * 8, &bound)) {
    fail(ErrorCode::overflow, "packed weight: the size of shape [{}, {}] overflows 64 bits", layout.outputs,
         layout.inputs);
  }
  return static_cast<std::size_t>(Panels(layout, nullptr).bytes());
}

PackedWeight weight_in(const char* operation, std::span<const std::byte> memory, const PackedLayout& layout) {
  const std::size_t size = packed_size(layout);
  if (memory.size() < size) {
    fail(ErrorCode::invalid_argument, "{}: the memory has {} bytes but the weight takes {}", operation,
         memory.size(), size);
  }
  if (reinterpret_cast<std::uintptr_t>(memory.data()) % 8 != 0 || (memory.data() == nullptr && size > 0)) {
    fail(ErrorCode::invalid_argument, "{}: the memory must be aligned to 8 bytes, and not null", operation);
  }
  PackedWeight weight;
  auto& state = detail::PackedAccess::state(weight);
  state.layout = layout;
  state.bytes = memory.first(size);
  return weight;
}

PackedWeight allocate_weight(const PackedLayout& layout) {
  const std::size_t size = packed_size(layout);
  std::shared_ptr<void> memory = allocate(static_cast<Index>(size));
  PackedWeight weight = weight_in("pack", {static_cast<const std::byte*>(memory.get()), size}, layout);
  detail::PackedAccess::state(weight).owner = std::move(memory);
  return weight;
}

void check_changeable(const char* operation, const PackedWeight& weight) {
  if (weight.is_read_only())
    fail(ErrorCode::read_only, "{}: the weight is mapped or borrowed; change a clone of it", operation);
}

PackedWeight PackedWeight::borrow(std::span<const std::byte> bytes, const PackedLayout& layout,
                                  std::shared_ptr<const void> owner) {
  PackedWeight weight = weight_in("borrow", bytes, layout);
  weight.state_.owner = std::move(owner);
  weight.state_.read_only = true;
  return weight;
}

PackedWeight PackedWeight::clone() const {
  if (!place().is_cpu()) return cuda::clone(*this);
  PackedWeight copy = allocate_weight(layout());
  std::ranges::copy(bytes(), const_cast<std::byte*>(copy.bytes().data()));
  copy.state_.must_stay_exact = state_.must_stay_exact;
  return copy;
}

}  // namespace oarlock
