#include "load/allocations.hpp"

#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <new>
#include <optional>
#include <random>

namespace oarlock::test {
namespace {

std::atomic<std::int64_t> in_use = 0;
std::atomic<std::int64_t> peak = 0;
std::atomic<unsigned> odds_elsewhere = 0;
thread_local std::optional<unsigned> own_odds;
thread_local std::minstd_rand dice;

std::int64_t size_of_block(void* block) { return static_cast<std::int64_t>(malloc_usable_size(block)); }

void* try_to_allocate(std::size_t bytes) {
  const unsigned odds = own_odds.value_or(odds_elsewhere.load(std::memory_order_relaxed));
  if (odds > 0 && dice() % odds == 0) return nullptr;
  void* block = std::malloc(bytes);
  // Relaxed, or the counts would order the threads and hide their races from ThreadSanitizer.
  const std::int64_t now =
      in_use.fetch_add(size_of_block(block), std::memory_order_relaxed) + size_of_block(block);
  if (now > peak.load(std::memory_order_relaxed)) peak.store(now, std::memory_order_relaxed);
  return block;
}

void release(void* block) {
  in_use.fetch_sub(size_of_block(block), std::memory_order_relaxed);
  std::free(block);
}

}  // namespace

std::int64_t bytes_in_use() { return in_use; }
std::int64_t take_peak_bytes() { return peak.exchange(in_use); }

void fail_allocations(unsigned odds, unsigned seed) {
  own_odds = odds;
  dice.seed(seed);
}

void fail_allocations_elsewhere(unsigned odds) { odds_elsewhere = odds; }

}  // namespace oarlock::test

void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  return oarlock::test::try_to_allocate(bytes);
}

void* operator new(std::size_t bytes) {
  void* block = oarlock::test::try_to_allocate(bytes);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept { oarlock::test::release(block); }
void operator delete(void* block, std::size_t) noexcept { oarlock::test::release(block); }
