#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>

#include "core/arithmetic.hpp"

// The memory that holds a model's tensors. Nothing here waits for another thread, so a fork can come at any
// moment.

namespace oarlock::io {

/// The same memory, which `is_in_model` knows until the result and its copies are gone.
std::shared_ptr<void> mark_read_only(const std::shared_ptr<void>& memory, Index bytes);

bool is_in_model(const void* address);

/// Cuts tensors from large allocations, which get huge pages.
class Slabs {
 public:
  /// Announces a tensor that may be asked for, so that a small model gets a small slab.
  void expect(Index bytes);
  /// Aligned to a cache line. `is_viewed` is whether a caller could take it for an output.
  std::shared_ptr<void> room_for(Index bytes, bool is_viewed);

 private:
  Index slab_size_ = 0;
  std::atomic<bool> is_busy_ = false;
  std::shared_ptr<void> slab_;
  std::span<std::byte> left_;
};

/// Memory that is filled once and then kept. Of threads that race to fill it, the first to finish wins.
class KeptMemory {
 public:
  using Memory = std::shared_ptr<const void>;

  KeptMemory() = default;
  ~KeptMemory() { delete kept_.load(); }
  KeptMemory(const KeptMemory&) = delete;
  KeptMemory& operator=(const KeptMemory&) = delete;

  /// Null until it is filled.
  const std::byte* data() const {
    const Memory* kept = kept_;
    return kept == nullptr ? nullptr : static_cast<const std::byte*>(kept->get());
  }

  template <class Fill>
  const Memory& get(const Fill& fill) {
    const Memory* kept = kept_;
    if (kept != nullptr) return *kept;
    auto filled = std::make_unique<const Memory>(fill());
    return kept_.compare_exchange_strong(kept, filled.get()) ? *filled.release() : *kept;
  }

 private:
  std::atomic<const Memory*> kept_ = nullptr;
};

}  // namespace oarlock::io
