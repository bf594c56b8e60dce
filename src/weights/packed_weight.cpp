#include <algorithm>
#include <cstring>

#include "core/memory.hpp"
#include "core/shapes.hpp"
#include "oarlock/packed.hpp"
#include "weights/encode.hpp"
#include "weights/panels.hpp"

namespace oarlock {
namespace {

constexpr Index longest = Index{1} << 56;
constexpr auto scale_type_names = std::to_array<std::string_view>({"f32", "f16", "two_level"});

void check_groups(const PackedLayout& layout) {
  const kernels::StorageFormat& format = kernels::format_of(layout.storage);
  if (layout.scale_type > ScaleType::two_level) {
    fail(ErrorCode::invalid_argument, "packed weight: {} is no scale type",
         static_cast<int>(layout.scale_type));
  }
  if (format.arithmetic != Arithmetic::int8) {
    if (layout.group_size == format.default_group && !kernels::is_shifted(layout) &&
        layout.scale_type == ScaleType::f32)
      return;
    fail(ErrorCode::invalid_argument,
         "packed weight: only int8, int6 and int4 have groups to choose, but the storage is {}", format.name);
  }
  if (const int multiple = std::max(format.steps_per_line, 8);
      layout.group_size < 0 || layout.group_size % multiple != 0 || layout.group_size > longest) {
    fail(ErrorCode::invalid_argument, "packed weight: group_size is {} but must be a multiple of {}",
         layout.group_size, multiple);
  }
  if (layout.has_zero_points && layout.has_offsets)
    fail(ErrorCode::invalid_argument, "packed weight: groups have zero points or offsets, and not both");
  if (layout.scale_type == ScaleType::two_level &&
      (layout.group_size == 0 || kernels::inputs_per_factor % layout.group_size != 0)) {
    fail(ErrorCode::invalid_argument,
         "packed weight: group_size is {}, but with two-level scales must divide {}", layout.group_size,
         kernels::inputs_per_factor);
  }
}

}  // namespace

std::string_view name_of(Storage storage) noexcept {
  return kernels::is_known(storage) ? kernels::format_of(storage).name : "unknown";
}

Storage storage_named(std::string_view name) {
  const auto* found = std::ranges::find(kernels::storage_formats, name, &kernels::StorageFormat::name);
  if (found != kernels::storage_formats.end())
    return static_cast<Storage>(found - kernels::storage_formats.begin());
  fail(ErrorCode::invalid_argument,
       "storage is '{}' but must be f64, f32, bf16, f16, int16, int8, int6, int4, exact or as_given", name);
}

std::string_view name_of(ScaleType type) noexcept {
  return type <= ScaleType::two_level ? scale_type_names[static_cast<std::size_t>(type)] : "unknown";
}

ScaleType scale_type_named(std::string_view name) {
  const auto* found = std::ranges::find(scale_type_names, name);
  if (found != scale_type_names.end()) return static_cast<ScaleType>(found - scale_type_names.begin());
  fail(ErrorCode::invalid_argument, "scale_type is '{}' but must be f32, f16 or two_level", name);
}

std::size_t packed_size(const PackedLayout& layout) {
  refuse_vendor_format("packed weight", layout.version == vendor_layout_version);
  if (layout.version != packed_layout_version) {
    fail(ErrorCode::unsupported, "packed weight: the layout's version is {} but this release reads {}",
         layout.version, packed_layout_version);
  }
  if (layout.storage < Storage::f64 || !kernels::is_known(layout.storage)) {
    fail(ErrorCode::invalid_argument, "packed weight: a layout's storage cannot be {}",
         name_of(layout.storage));
  }
  if (layout.outputs < 0 || layout.inputs < 0) {
    fail(ErrorCode::invalid_argument, "packed weight: shape [{}, {}] has a negative size", layout.outputs,
         layout.inputs);
  }
  check_groups(layout);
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

}  // namespace oarlock
