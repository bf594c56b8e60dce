#include "core/memory.hpp"
#include "oarlock/packed.hpp"
#include "weights/encode.hpp"

namespace oarlock {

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
