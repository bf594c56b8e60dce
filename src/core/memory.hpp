#pragma once

#include <cstddef>
#include <memory>

#include "core/arithmetic.hpp"
#include "oarlock/view.hpp"

namespace oarlock {

/// Uninitialised memory aligned to a cache line. Throws `ErrorCode::out_of_memory`.
std::shared_ptr<void> allocate(Index bytes);

/// Working memory for one scope, aligned to a cache line. Each thread keeps what it has used, so a warm call
/// allocates nothing; requests past 8 MB are freed again. Scopes nest, and other threads may use the memory
/// while the scope lasts.
class Scratch {
 public:
  explicit Scratch(Index bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }

 private:
  void* data_ = nullptr;
  bool is_kept_ = false;
};

}  // namespace oarlock
