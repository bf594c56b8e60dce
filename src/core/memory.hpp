#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <utility>

#include "core/arithmetic.hpp"
#include "oarlock/view.hpp"

namespace oarlock {

/// Uninitialised memory aligned to a cache line. Throws `ErrorCode::out_of_memory`.
std::shared_ptr<void> allocate(Index bytes);

inline constexpr Index huge_page = Index{2} << 20;

/// The same straight from the system, since a heap whose pages were once discarded may never get huge ones
/// again.
std::shared_ptr<void> allocate_on_huge_pages(Index bytes);

/// Working memory for one scope, aligned to a cache line. Each thread keeps up to 32 MB of what it has used,
/// so a warm call allocates nothing; requests past 8 MB are freed again. Scopes nest, and only the innermost
/// may take more. Other threads may use the memory while the scope lasts. Nothing in it is destroyed.
class Arena {
 public:
  Arena() = default;
  ~Arena() {
    if (kept_ != nullptr) give_back();
  }
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  template <class T = std::byte>
  T* take(Index count) {
    return count == 0 ? nullptr : static_cast<T*>(take_bytes(count * Index{sizeof(T)}));
  }

  template <class T, class... Arguments>
  T& make(Arguments&&... arguments) {
    return *new (take<T>(1)) T(std::forward<Arguments>(arguments)...);
  }

 private:
  struct Kept;
  struct Position {
    std::size_t chunk = 0;
    Index used = 0;
  };

  void* take_bytes(Index bytes);
  void give_back();

  Kept* kept_ = nullptr;
  Position start_;
  /// The last allocation that is not kept. Each begins with the address of the one before.
  void* own_ = nullptr;
};

/// One piece of such memory.
class Scratch {
 public:
  explicit Scratch(Index bytes) : data_(arena_.take(bytes)) {}

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }

 private:
  Arena arena_;
  void* data_;
};

}  // namespace oarlock
