#include "core/memory.hpp"

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "core/system.hpp"
#include "core/text.hpp"

namespace oarlock {
namespace {

constexpr Index huge_page = Index{2} << 20;
constexpr Index largest_kept_scratch = Index{8} << 20;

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

/// One buffer for each level of nesting.
struct ScratchStack {
  struct Buffer {
    void* data = nullptr;
    Index bytes = 0;
  };
  std::array<Buffer, 4> buffers;
  std::size_t depth = 0;

  ~ScratchStack() {
    for (Buffer& buffer : buffers) free_aligned(std::exchange(buffer, {}).data);
    depth = buffers.size();  // Calls from later destructors keep nothing.
  }
};

thread_local ScratchStack scratch_stack;

}  // namespace

std::shared_ptr<void> allocate(Index bytes) { return {allocate_aligned(bytes), free_aligned}; }

Scratch::Scratch(Index bytes) {
  if (bytes == 0) return;
  ScratchStack& stack = scratch_stack;
  if (bytes > largest_kept_scratch || stack.depth == stack.buffers.size()) {
    data_ = allocate_aligned(bytes);
    return;
  }
  ScratchStack::Buffer& buffer = stack.buffers[stack.depth];
  if (buffer.bytes < bytes) {
    const Index grown = std::clamp(2 * buffer.bytes, bytes, largest_kept_scratch);
    free_aligned(std::exchange(buffer, {}).data);
    buffer = {allocate_aligned(grown), grown};
  }
  data_ = buffer.data;
  is_kept_ = true;
  ++stack.depth;
}

Scratch::~Scratch() {
  if (is_kept_) {
    --scratch_stack.depth;
  } else {
    free_aligned(data_);
  }
}

}  // namespace oarlock
