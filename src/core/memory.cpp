#include "core/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <limits>
#include <new>
#include <span>
#include <utility>

#include "core/system.hpp"
#include "core/text.hpp"

namespace oarlock {
namespace {

constexpr Index smallest_chunk = Index{64} << 10;
constexpr Index largest_chunk = Index{8} << 20;
constexpr Index most_kept = Index{32} << 20;

/// Aligns by hand inside a plain allocation: `aligned_alloc` with a large alignment fragments glibc's heap.
/// The start of the allocation sits just before the result.
void* allocate_aligned(Index bytes) {
  // Huge pages save TLB misses, and keep a block from colliding with itself in a physically indexed cache.
  const bool wants_huge_pages = bytes >= 2 * huge_page;
  const auto alignment = static_cast<std::size_t>(wants_huge_pages ? huge_page : cache_line);
  auto* start =
      static_cast<std::byte*>(::operator new(static_cast<std::size_t>(bytes) + alignment, std::nothrow));
  if (start == nullptr) fail(ErrorCode::out_of_memory, "cannot allocate {} bytes", bytes);
  std::byte* aligned = start + (alignment - reinterpret_cast<std::uintptr_t>(start) % alignment);
  reinterpret_cast<void**>(aligned)[-1] = start;
  if (wants_huge_pages) advise_huge_pages(aligned, bytes / huge_page * huge_page);
  return aligned;
}

void free_aligned(void* aligned) {
  if (aligned != nullptr) ::operator delete(static_cast<void**>(aligned)[-1]);
}

}  // namespace

std::shared_ptr<void> allocate(Index bytes) { return {allocate_aligned(bytes), free_aligned}; }

std::shared_ptr<void> allocate_on_huge_pages(Index bytes) {
  const auto size = static_cast<std::size_t>(round_up(bytes, huge_page) + huge_page);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail(ErrorCode::out_of_memory, "cannot allocate {} bytes", bytes);
  // All of it, so that neighbours merge: a process may have only so many mappings.
  advise_huge_pages(start, static_cast<Index>(size));
  void* aligned = advance(start, -reinterpret_cast<Index>(start) & (huge_page - 1));
  return {aligned, [start, size](void*) { munmap(start, size); }};
}

/// One thread's chunks. They are only ever appended, so a call that is repeated finds the same places.
struct Arena::Kept {
  std::array<std::span<std::byte>, 12> chunks;
  std::size_t count = 0;
  Index room = most_kept;
  Position next;

  ~Kept() {
    while (count > 0) free_aligned(chunks[--count].data());
    next = {};
    room = 0;  // Calls from later destructors keep nothing.
  }

  /// Null if so much cannot be kept.
  void* take(Index bytes) {
    Position at = next;
    while (at.chunk < count && bytes > std::ssize(chunks[at.chunk]) - at.used) at = {.chunk = at.chunk + 1};
    if (at.chunk == count) {
      const Index doubled = count == 0 ? smallest_chunk : 2 * std::ssize(chunks[count - 1]);
      const Index size = std::min({std::max(bytes, doubled), largest_chunk, room});
      if (size < bytes || count == chunks.size()) return nullptr;
      chunks[count] = {static_cast<std::byte*>(allocate_aligned(size)), static_cast<std::size_t>(size)};
      room -= size;
      ++count;
    }
    next = {.chunk = at.chunk, .used = at.used + bytes};
    return chunks[at.chunk].data() + at.used;
  }
};

void* Arena::take_bytes(Index bytes) {
  if (kept_ == nullptr) {
    thread_local Kept kept;
    kept_ = &kept;
    start_ = kept.next;
  }
  if (void* memory = bytes <= largest_chunk ? kept_->take((bytes + cache_line - 1) & -cache_line) : nullptr)
    return memory;
  void* memory = allocate_aligned(std::min(bytes, std::numeric_limits<Index>::max() / 2) + cache_line);
  *static_cast<void**>(memory) = std::exchange(own_, memory);
  return advance(memory, cache_line);
}

void Arena::give_back() {
  kept_->next = start_;
  while (own_ != nullptr) free_aligned(std::exchange(own_, *static_cast<void**>(own_)));
}

}  // namespace oarlock
