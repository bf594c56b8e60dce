#include "io/model_memory.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/memory.hpp"

namespace oarlock::io {
namespace {

constexpr Index largest_slab = Index{32} << 20;
constexpr Index largest_in_slab = largest_slab / 4;

Index in_whole_lines(Index bytes) { return round_up(std::max<Index>(bytes, 1), cache_line); }

/// Slots are used again and never freed, so readers need no lock.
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

std::shared_ptr<void> mark_read_only(const std::shared_ptr<void>& memory, Index bytes) {
  Slot& slot = take_slot();
  slot.first = reinterpret_cast<std::uintptr_t>(memory.get());
  slot.size = static_cast<std::size_t>(bytes);
  return {memory.get(), [&slot, kept = memory](void*) mutable {
            slot.size = 0;
            slot.is_taken = false;
            kept.reset();
          }};
}

bool is_in_model(const void* address) {
  for (const Slot* slot = slots; slot != nullptr; slot = slot->next) {
    // Reading the start twice rules out a size from the slot's next use.
    const std::uintptr_t first = slot->first;
    if (reinterpret_cast<std::uintptr_t>(address) - first < slot->size && first == slot->first) return true;
  }
  return false;
}

void Slabs::expect(Index bytes) {
  if (bytes <= largest_in_slab) slab_size_ = std::min(slab_size_ + in_whole_lines(bytes), largest_slab);
}

std::shared_ptr<void> Slabs::room_for(Index bytes, bool is_viewed) {
  bytes = in_whole_lines(bytes);
  // The thread that is busy may be one that a fork left behind.
  if (bytes > std::min(largest_in_slab, slab_size_) || is_busy_.exchange(true))
    return is_viewed ? mark_read_only(allocate(bytes), bytes) : allocate(bytes);
  const auto finish = [](std::atomic<bool>* is_busy) { *is_busy = false; };
  const std::unique_ptr<std::atomic<bool>, decltype(finish)> turn(&is_busy_, finish);
  if (bytes > std::ssize(left_)) {
    slab_ = mark_read_only(allocate(slab_size_), slab_size_);
    left_ = {static_cast<std::byte*>(slab_.get()), static_cast<std::size_t>(slab_size_)};
  }
  return {slab_, std::exchange(left_, left_.subspan(static_cast<std::size_t>(bytes))).data()};
}

}  // namespace oarlock::io
