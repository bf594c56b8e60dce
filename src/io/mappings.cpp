#include "io/mappings.hpp"

#include <sys/mman.h>

#include <atomic>
#include <cstdint>

namespace oarlock::io {
namespace {

/// Slots are used again and never freed, so readers need no lock and a fork can come at any moment.
struct Slot {
  std::atomic<bool> is_taken = true;
  std::atomic<std::uintptr_t> first = 0;
  std::atomic<std::size_t> size = 0;
  Slot* next = nullptr;
};

constinit std::atomic<Slot*> slots = nullptr;

Slot& take_slot() {
  for (Slot* slot = slots; slot != nullptr; slot = slot->next) {
    if (!slot->is_taken.exchange(true)) return *slot;
  }
  auto* slot = new Slot{.next = slots};
  while (!slots.compare_exchange_weak(slot->next, slot)) {
  }
  return *slot;
}

}  // namespace

std::shared_ptr<const void> own_mapping(void* data, std::size_t size) {
  const std::shared_ptr<void> mapping(data, [size](void* start) { munmap(start, size); });
  Slot& slot = take_slot();
  slot.first = reinterpret_cast<std::uintptr_t>(data);
  slot.size = size;
  return {data, [&slot, kept = mapping](void*) mutable {
            slot.size = 0;
            slot.is_taken = false;
            kept.reset();
          }};
}

bool is_in_mapped_file(const void* address) {
  for (const Slot* slot = slots; slot != nullptr; slot = slot->next) {
    // Reading the start twice rules out a size from the slot's next mapping.
    const std::uintptr_t first = slot->first;
    if (reinterpret_cast<std::uintptr_t>(address) - first < slot->size && first == slot->first) return true;
  }
  return false;
}

}  // namespace oarlock::io
