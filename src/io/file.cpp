#include "io/file.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>

#include "core/memory.hpp"
#include "core/text.hpp"
#include "io/model_memory.hpp"

namespace oarlock::io {
namespace {

auto parts_of_time(const timespec& time) { return std::pair(time.tv_sec, time.tv_nsec); }

#ifdef __APPLE__
auto written_at(const struct stat& facts) { return parts_of_time(facts.st_mtimespec); }
auto touched_at(const struct stat& facts) { return parts_of_time(facts.st_ctimespec); }
#else
auto written_at(const struct stat& facts) { return parts_of_time(facts.st_mtim); }
auto touched_at(const struct stat& facts) { return parts_of_time(facts.st_ctim); }
#endif

auto identity_of(const struct stat& facts) {
  return std::tuple(facts.st_dev, facts.st_ino, facts.st_nlink, facts.st_mode, facts.st_uid, facts.st_gid);
}

/// Without O_NONBLOCK, opening a pipe would wait for a writer.
int open_to_read(const std::string& path) { return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); }

/// A new descriptor has the lowest free number, so a high one shows that the process is running short.
bool is_scarce(int descriptor) {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 && static_cast<rlim_t>(descriptor) >= limit.rlim_cur / 2;
}

FileId id_in(const struct stat& facts) { return {facts.st_dev, facts.st_ino}; }

}  // namespace

std::optional<FileId> id_of(const std::string& path) {
  struct stat facts {};
  if (stat(path.c_str(), &facts) != 0) return {};
  return id_in(facts);
}

void fail_to(const char* action, const std::string& path) {
  fail(ErrorCode::io, "{}: cannot {}: {}", path, action, std::generic_category().message(errno));
}

std::optional<std::vector<std::string>> list_folder(const std::string& folder) {
  const auto close_listing = [](DIR* listing) { closedir(listing); };
  const std::unique_ptr<DIR, decltype(close_listing)> listing(opendir(folder.c_str()), close_listing);
  if (!listing) return {};
  std::vector<std::string> names;
  while (const dirent* item = readdir(listing.get())) {
    if (item->d_type != DT_DIR) names.emplace_back(item->d_name);
  }
  std::ranges::sort(names);
  return names;
}

void Descriptor::reset(int number) {
  if (const int old = std::exchange(number_, number); old >= 0) close(old);
}

/// A descriptor for one use: the file's own, or else a new one. It is -1 if memory must serve.
class File::Opening {
 public:
  explicit Opening(const File& file) : file_(file) {
    if (file.is_copied_) return;
    for (int holds = file.holds_; holds > 0 && !is_held_;)
      is_held_ = file.holds_.compare_exchange_weak(holds, holds + 1);
    if (!is_held_) open_again();
  }
  ~Opening() {
    if (is_held_) file_.drop_hold();
  }
  Opening(const Opening&) = delete;
  Opening& operator=(const Opening&) = delete;

  int number() const { return is_held_ ? file_.descriptor_.number() : own_.number(); }

 private:
  void open_again() {
    own_.reset(open_to_read(file_.path_));
    if (!own_.is_open() && errno != ENOENT && !file_.contents_) fail_to("open", file_.path_);
    struct stat facts {};
    if (own_.is_open() && fstat(own_.number(), &facts) == 0 && id_in(facts) == id_in(file_.opened_)) return;
    own_.reset(-1);
    if (file_.contents_) return;
    fail(
        ErrorCode::bad_file,
        "{}: has been moved, removed or replaced, and was not kept open; load it again, with map or a higher "
        "limit on open files (ulimit -n)",
        file_.path_);
  }

  const File& file_;
  bool is_held_ = false;
  Descriptor own_;
};

File::File(std::string path, Access access)
    : path_(std::move(path)), descriptor_(open_to_read(path_)), holds_(1) {
  if (!descriptor_.is_open()) fail_to("open", path_);
  if (fstat(descriptor_.number(), &opened_) != 0) fail_to("read", path_);
  if (!S_ISREG(opened_.st_mode)) fail(ErrorCode::io, "{}: is not a regular file", path_);
  size_ = opened_.st_size;
  const auto size = static_cast<std::size_t>(size_);
  if (access == Access::mapped && size > 0) {
    void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor_.number(), 0);
    if (data == MAP_FAILED) fail_to("map", path_);
    contents_ = mark_read_only({data, [size](void* start) { munmap(start, size); }}, size_);
  } else if (access == Access::all_at_once) {
    const std::shared_ptr<void> memory = allocate(size_);
    read(0, {static_cast<std::byte*>(memory.get()), size});
    check_unchanged();
    contents_ = mark_read_only(memory, size_);
    is_copied_ = true;
  }
  if (contents_ || is_scarce(descriptor_.number())) let_go();
}

File::File(std::string path, Bytes contents)
    : path_(std::move(path)),
      is_copied_(true),
      size_(std::ssize(contents)),
      contents_(contents.data(), [](const void*) {}) {}

void File::let_go() const {
  if (!has_let_go_.exchange(true)) drop_hold();
}

void File::drop_hold() const {
  if (--holds_ == 0) descriptor_.reset(-1);
}

void File::read(Index offset, std::span<std::byte> out) const {
  const Opening opening(*this);
  if (opening.number() >= 0) return read_through(opening.number(), offset, out);
  std::copy_n(static_cast<const std::byte*>(contents_.get()) + offset, out.size(), out.data());
}

void File::read_through(int descriptor, Index offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor, out.data(), out.size(), offset);
    if (count == 0) fail_as_changed();
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("read", path_);
    offset += count;
    out = out.subspan(static_cast<std::size_t>(count));
  }
}

std::string File::text(Index offset, Index count) const {
  std::string result(static_cast<std::size_t>(std::min(count, size_ - offset)), '\0');
  read(offset, std::as_writable_bytes(std::span(result)));
  return result;
}

std::shared_ptr<const void> File::in_place(Index offset) const {
  if (!contents_) return {};
  return {contents_, static_cast<const std::byte*>(contents_.get()) + offset};
}

void File::check_unchanged() const {
  const auto now = facts_now();
  if (now && (now->st_size != size_ || written_at(*now) != written_at(opened_))) fail_as_changed();
}

void File::check_untouched() const {
  check_unchanged();
  if (const auto now = facts_now(); !now || touched_at(*now) == touched_at(opened_)) return;
  // Renaming, linking, removing and chmod move that time too, and do no harm. If they were undone, nothing
  // tells them from a write.
  struct stat named {};
  if (stat(path_.c_str(), &named) == 0 && identity_of(named) == identity_of(opened_)) fail_as_changed();
}

void File::wait_for_next_tick() const {
  if (is_copied_) return;
  constexpr std::chrono::milliseconds longest_tick(10);
  const auto [seconds, nanoseconds] = touched_at(opened_);
  const auto age = std::chrono::system_clock::now().time_since_epoch() - std::chrono::seconds(seconds) -
                   std::chrono::nanoseconds(nanoseconds);
  if (age.count() >= 0 && age < longest_tick) std::this_thread::sleep_for(longest_tick - age);
}

std::optional<struct stat> File::facts_now() const {
  const Opening opening(*this);
  if (opening.number() < 0) return {};
  struct stat facts {};
  if (fstat(opening.number(), &facts) != 0) fail_to("read", path_);
  return facts;
}

void File::fail_as_changed() const {
  fail(ErrorCode::bad_file, "{}: has changed since it was opened; load it again", path_);
}

}  // namespace oarlock::io
