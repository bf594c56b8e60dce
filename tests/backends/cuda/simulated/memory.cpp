#include "backends/cuda/simulated/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace oarlock::test {
namespace {

constexpr Index largest_block = Index{1} << 30;
const Index page = sysconf(_SC_PAGESIZE);

}  // namespace

DeviceMemory::Access::Access(DeviceMemory& owner) : memory_(owner), lock_(owner.mutex_) {
  memory_.protect(PROT_READ | PROT_WRITE);
}

DeviceMemory::Access::~Access() { memory_.protect(PROT_NONE); }

void DeviceMemory::protect(int protection) {
  for (const auto& [start, bytes] : mappings_) mprotect(const_cast<void*>(start), bytes, protection);
}

void* DeviceMemory::allocate(Index bytes) {
  if (bytes > largest_block) return nullptr;
  const std::lock_guard lock(mutex_);
  const Index usable = round_up(bytes, page);
  void* start = mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::memset(start, 0xFF, usable);
  mprotect(start, usable + page, PROT_NONE);
  mappings_[start] = usable;
  return advance(start, usable - round_up(bytes, cache_line));
}

void DeviceMemory::release(void* block) {
  const std::lock_guard lock(mutex_);
  const auto mapping = std::prev(mappings_.upper_bound(block));
  munmap(const_cast<void*>(mapping->first), mapping->second + page);
  mappings_.erase(mapping);
}

bool DeviceMemory::holds(const void* address) const {
  auto mapping = mappings_.upper_bound(address);
  if (mapping == mappings_.begin()) return false;
  --mapping;
  return address < advance(mapping->first, mapping->second);
}

}  // namespace oarlock::test
