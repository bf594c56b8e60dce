#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "io/record.hpp"

namespace oarlock::io::gguf {

/// Reads a file's header from start to end. `what` names the part that is being read, for a refusal.
class Cursor {
 public:
  explicit Cursor(const File& file) : file_(file) {}

  Index position() const { return position_; }

  /// Refuses a count of items, of at least `size` bytes each, that cannot all be there.
  void expect(std::uint64_t count, std::size_t size, std::string_view what) const {
    if (count > static_cast<std::size_t>(file_.size() - position_) / size)
      refuse("is cut off or inconsistent: it ends within {}", what);
    if (static_cast<Index>(count * size) > largest_header - position_)
      refuse("{} takes the header past its limit of {} bytes", what, largest_header);
  }

  template <class T>
  T number(std::string_view what) {
    T value;
    std::memcpy(&value, take(sizeof value, what).data(), sizeof value);
    return value;
  }

  /// Valid until the next call.
  std::string_view string(std::string_view what) { return take(number<std::uint64_t>(what), what); }

 private:
  std::string_view take(std::uint64_t size, std::string_view what) {
    expect(size, 1, what);
    const auto count = static_cast<Index>(size);
    if (position_ + count > window_start_ + std::ssize(window_)) {
      window_start_ = position_;
      window_ = file_.text(position_, std::max(count, least_window));
    }
    const auto start = static_cast<std::size_t>(position_ - window_start_);
    position_ += count;
    return std::string_view(window_).substr(start, size);
  }

  static constexpr Index least_window = Index{64} << 10;

  const File& file_;
  Index position_ = 0;
  Index window_start_ = 0;
  std::string window_;
};

}  // namespace oarlock::io::gguf
