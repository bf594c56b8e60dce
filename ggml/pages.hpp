#pragma once

#include <cstddef>
#include <memory>

#include "tensors.hpp"

namespace oarlock::ggml {

/// Memory straight from the system, which takes room only where it is touched, and can be given back in
/// parts.
class Pages {
 public:
  /// Asks for huge pages. Throws `std::bad_alloc`.
  explicit Pages(std::size_t bytes);
  ~Pages();
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  ByteRange range() const { return range_; }
  /// For memory of which little will be touched.
  void avoid_huge_pages();
  /// Gives back the whole pages of a range. They read as zeros afterwards.
  void release(ByteRange part);

 private:
  ByteRange range_{};
};

/// Lays weights end to end, so that small ones lie on huge pages too.
class Arena {
 public:
  /// Aligned to a cache line. Its pages go back when it is dropped.
  std::shared_ptr<std::byte> take(std::size_t bytes);

 private:
  std::weak_ptr<Pages> chunk_;
  std::size_t used_ = 0;
};

}  // namespace oarlock::ggml
