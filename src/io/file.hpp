#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"

namespace oarlock::io {

using Bytes = std::span<const std::byte>;

/// Throws `ErrorCode::io` with what `errno` says.
[[noreturn]] void fail_to(const char* action, const std::string& path);

/// The names of all but its subfolders, sorted; or nothing, with `errno` set. The standard library's iterator
/// ends the process if memory runs out.
std::optional<std::vector<std::string>> list_folder(const std::string& folder);

/// A file's device and inode, which outlast its name.
using FileId = std::pair<dev_t, ino_t>;
/// Follows links. Nothing if there is no such file.
std::optional<FileId> id_of(const std::string& path);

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

/// A file to read from. While it holds a descriptor or a mapping, it outlasts its name. With neither, it is
/// opened by name for each read, and never mistaken for another file of that name.
class File {
 public:
  explicit File(std::string path, Access access = Access::on_demand);
  /// Stands for a file that holds `contents`, which must outlive it.
  File(std::string path, Bytes contents);

  const std::string& path() const { return path_; }
  Index size() const { return size_; }

  /// Closes the descriptor, as soon as no thread is reading through it.
  void let_go() const;

  /// A file that has shrunk would end the process in a mapping, so that serves only if the name is gone.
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
  class Opening;

  void drop_hold() const;
  void read_through(int descriptor, Index offset, std::span<std::byte> out) const;
  /// Nothing if it lives on only in memory.
  std::optional<struct stat> facts_now() const;
  [[noreturn]] void fail_as_changed() const;

  std::string path_;
  mutable Descriptor descriptor_;
  /// Its own, until it lets go, and one for each reader. A lock could be left held by a fork.
  mutable std::atomic<int> holds_ = 0;
  mutable std::atomic<bool> has_let_go_ = false;
  /// Whether `contents_` is a copy, which nothing on the disk can change.
  bool is_copied_ = false;
  struct stat opened_ {};
  Index size_ = 0;
  std::shared_ptr<const void> contents_;
};

}  // namespace oarlock::io
