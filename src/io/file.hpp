#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/arithmetic.hpp"

namespace oarlock::io {

using Bytes = std::span<const std::byte>;

/// Throws `ErrorCode::io` with what `errno` says.
[[noreturn]] void fail_to(const char* action, const std::string& path);

/// The names of all but its subfolders, sorted; or nothing, with `errno` set. The standard library's iterator
/// ends the process if memory runs out.
std::optional<std::vector<std::string>> list_folder(const std::string& folder);

/// Closes a file descriptor, which may be -1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  ~Descriptor() { reset(-1); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int number() const { return number_; }
  bool is_open() const { return number_ >= 0; }
  void reset(int number);

 private:
  int number_;
};

enum class Access : std::uint8_t { on_demand, mapped, all_at_once };

/// A file that is open for reading. It stays the same file when its name is removed, or given to another.
class File {
 public:
  explicit File(std::string path, Access access = Access::on_demand);
  /// Stands for a file that holds `contents`, which must outlive it.
  File(std::string path, Bytes contents);

  const std::string& path() const { return path_; }
  Index size() const { return size_; }

  /// Never goes through a mapping, where a file that has shrunk would end the process.
  void read(Index offset, std::span<std::byte> out) const;
  /// Up to `count` bytes.
  std::string text(Index offset, Index count) const;
  /// Null unless the file is mapped, or was read all at once.
  std::shared_ptr<const void> in_place(Index offset) const;

  /// Throws if its size or its time of writing has changed. What was read before it passes is sound.
  void check_unchanged() const;
  /// For data with no checksum: also notices a writer that put the old time back, as `cp -p` can.
  void check_untouched() const;
  /// Waits out the tick of the clock in which the file was last written, so that a later write shows.
  void wait_for_next_tick() const;

 private:
  struct stat facts_now() const;
  [[noreturn]] void fail_as_changed() const;

  std::string path_;
  Descriptor descriptor_;
  struct stat opened_ {};
  Index size_ = 0;
  std::shared_ptr<const void> contents_;
};

}  // namespace oarlock::io
