#include "pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

namespace oarlock::ggml {

Pages::Pages(std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  range_ = {static_cast<std::byte*>(start), static_cast<std::byte*>(start) + bytes};
  madvise(start, bytes, MADV_HUGEPAGE);
}

Pages::~Pages() { munmap(range_.begin, range_.size()); }

void Pages::avoid_huge_pages() { madvise(range_.begin, range_.size(), MADV_NOHUGEPAGE); }

void Pages::release(ByteRange part) {
  static const Index page = sysconf(_SC_PAGESIZE);
  const Index first = (part.begin - range_.begin + page - 1) / page * page;
  const Index last = (part.end - range_.begin) / page * page;
  if (first < last) madvise(range_.begin + first, static_cast<std::size_t>(last - first), MADV_DONTNEED);
}

std::shared_ptr<std::byte> Arena::take(std::size_t bytes) {
  constexpr std::size_t chunk_bytes = std::size_t{128} << 20;
  std::shared_ptr<Pages> chunk = chunk_.lock();
  if (chunk == nullptr || used_ + bytes > chunk->range().size()) {
    chunk_ = chunk = std::make_shared<Pages>(std::max(bytes, chunk_bytes));
    used_ = 0;
  }
  std::byte* start = chunk->range().begin + used_;
  used_ += GGML_PAD(bytes, 64);
  return {start, [chunk, bytes](std::byte* taken) { chunk->release({taken, taken + bytes}); }};
}

}  // namespace oarlock::ggml
