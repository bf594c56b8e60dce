#pragma once

#include <array>
#include <optional>

#include "core/memory.hpp"

namespace oarlock::linalg {

/// One thread's working memory for a batch. Every matrix asks for much the same, so only the first allocates.
class Workspace {
  struct Mark {
    std::size_t block = 0;
    Index used = 0;
  };

 public:
  /// Gives back whatever is taken while it lasts.
  class Scope {
   public:
    explicit Scope(Workspace& workspace) : workspace_(workspace), mark_(workspace.next_) {}
    ~Scope() { workspace_.next_ = mark_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Workspace& workspace_;
    Mark mark_;
  };

  /// Aligned to a cache line, and not initialised.
  void* take(Index bytes);

  template <class T>
  T* array(Index count) {
    return static_cast<T*>(take(count * Index{sizeof(T)}));
  }

 private:
  struct Block {
    std::optional<Scratch> memory;
    Index bytes = 0;
  };

  std::array<Block, 16> blocks_;
  Mark next_;
};

}  // namespace oarlock::linalg
