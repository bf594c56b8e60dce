#include "io/replacement.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <random>
#include <utility>

#include "core/text.hpp"

namespace oarlock::io {
namespace {

constexpr std::string_view hidden_start = ".oarlock-", hidden_end = ".tmp";

std::string new_hidden_path(const std::string& folder) {
  std::random_device random;
  return text("{}{}{:08x}{:08x}{}", folder, hidden_start, random(), random(), hidden_end);
}

std::string path_in_proc(const Descriptor& file) { return text("/proc/self/fd/{}", file.number()); }

}  // namespace

void remove_abandoned_files(const std::string& folder) {
  // A living writer holds a lock. The age covers the moment before it takes it.
  constexpr std::time_t least_age = 60;
  for (const std::string& name : list_folder(folder).value_or(std::vector<std::string>())) {
    if (!name.starts_with(hidden_start) || !name.ends_with(hidden_end)) continue;
    const std::string path = text("{}/{}", folder, name);
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW));
    struct stat facts {};
    if (file.is_open() && fstat(file.number(), &facts) == 0 &&
        std::time(nullptr) - facts.st_mtime > least_age && flock(file.number(), LOCK_EX | LOCK_NB) == 0)
      unlink(path.c_str());
  }
}

Replacement::Replacement(std::string path) : path_(std::move(path)) {
  const std::size_t slash = path_.rfind('/');
  folder_ = slash == std::string::npos ? "./" : path_.substr(0, slash + 1);
  if (path_.empty() || path_.find('\0') != std::string::npos)
    fail(ErrorCode::invalid_argument, "save: the path is empty or has a null character");
  struct stat old {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode))
    fail(ErrorCode::io, "{}: is not a regular file, so it is not replaced", path_);

  if (!open_unnamed()) open_hidden();
  if (exists) fchmod(file_.number(), old.st_mode & 0777);
}

Replacement::~Replacement() {
  if (!hidden_path_.empty()) unlink(hidden_path_.c_str());
}

bool Replacement::open_unnamed() {
#ifdef O_TMPFILE
  file_.reset(open(folder_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
#endif
  return file_.is_open() && access(path_in_proc(file_).c_str(), F_OK) == 0;
}

void Replacement::open_hidden() {
  remove_abandoned_files(folder_);
  std::string hidden = new_hidden_path(folder_);
  file_.reset(-1);
  file_.reset(open(hidden.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file_.is_open()) fail_to("write", path_);
  hidden_path_ = std::move(hidden);
  flock(file_.number(), LOCK_EX | LOCK_NB);
}

bool Replacement::link_as(const std::string& name) const {
  return linkat(AT_FDCWD, path_in_proc(file_).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void Replacement::write_at(Index offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(file_.number(), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("write", path_);
    offset += count;
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

void Replacement::commit() {
  // The data must be on the disk before the name is, or a power cut could leave the name on an empty file.
  if (fsync(file_.number()) != 0) fail_to("write", path_);
  if (hidden_path_.empty() && !link_as(path_)) {
    // A link cannot replace a file, but a rename can.
    std::string hidden = new_hidden_path(folder_);
    if (!link_as(hidden)) fail_to("write", path_);
    hidden_path_ = std::move(hidden);
  }
  if (!hidden_path_.empty() && rename(hidden_path_.c_str(), path_.c_str()) != 0) fail_to("replace", path_);
  hidden_path_.clear();
  fsync(Descriptor(open(folder_.c_str(), O_RDONLY | O_CLOEXEC)).number());
}

}  // namespace oarlock::io
