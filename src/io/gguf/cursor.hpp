#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "io/record.hpp"

namespace oarlock::io::gguf {

/// Reads a file's header from start to end. `what` names the part that is being read, for a refusal.
class Cursor {
 public:
  explicit Cursor(Bytes file) : file_(file) {}

  std::size_t position() const { return position_; }

  /// Refuses a count of items, of at least `size` bytes each, that cannot all be there.
  void expect(std::uint64_t count, std::size_t size, std::string_view what) const {
    if (count > (file_.size() - position_) / size)
      refuse("is cut off or inconsistent: it ends within {}", what);
    if (count * size > largest_header - position_)
      refuse("{} takes the header past its limit of {} bytes", what, largest_header);
  }

  template <class T>
  T number(std::string_view what) {
    T value;
    std::memcpy(&value, take(sizeof value, what).data(), sizeof value);
    return value;
  }

  std::string_view string(std::string_view what) { return take(number<std::uint64_t>(what), what); }

 private:
  std::string_view take(std::uint64_t size, std::string_view what) {
    expect(size, 1, what);
    position_ += size;
    return as_text(file_.subspan(position_ - size, size));
  }

  Bytes file_;
  std::size_t position_ = 0;
};

}  // namespace oarlock::io::gguf
