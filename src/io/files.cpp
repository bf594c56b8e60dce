#include "io/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include "core/memory.hpp"
#include "core/text.hpp"
#include "io/mappings.hpp"

namespace oarlock::io {
namespace {

[[noreturn]] void fail_to(const char* action, const std::string& path) {
  fail(ErrorCode::io, "{}: cannot {}: {}", path, action, std::generic_category().message(errno));
}

class OpenFile {
 public:
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  explicit OpenFile(const std::string& path)
      : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}
  ~OpenFile() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

std::size_t size_of_regular(const OpenFile& file, const std::string& path) {
  struct stat facts {};
  if (file.descriptor() < 0 || fstat(file.descriptor(), &facts) != 0) fail_to("open", path);
  if (!S_ISREG(facts.st_mode)) fail(ErrorCode::io, "{}: is not a regular file", path);
  return static_cast<std::size_t>(facts.st_size);
}

}  // namespace

void FileBytes::release(Bytes part) const {
  if (!is_mapped || part.empty()) return;
  // A fault maps its neighbours too, up to a huge page's worth, so the pages before the part go as well.
  constexpr std::size_t reach = std::size_t{2} << 20;
  const auto offset = static_cast<std::size_t>(part.data() - bytes.data());
  const std::size_t start = offset / reach * reach;
  madvise(const_cast<std::byte*>(bytes.data()) + start, offset - start + part.size(), MADV_DONTNEED);
}

FileBytes map_file(const std::string& path) {
  const OpenFile file(path);
  const std::size_t size = size_of_regular(file, path);
  if (size == 0) return {path, {}, {}};
  void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (data == MAP_FAILED) fail_to("map", path);
  return {path, Bytes(static_cast<const std::byte*>(data), size), own_mapping(data, size), true};
}

FileBytes read_file(const std::string& path) {
  const OpenFile file(path);
  const std::size_t size = size_of_regular(file, path);
  const std::shared_ptr<void> memory = allocate(static_cast<Index>(size));
  auto* data = static_cast<std::byte*>(memory.get());
  std::size_t done = 0;
  while (done < size) {
    const ssize_t count = read(file.descriptor(), data + done, size - done);
    if (count == 0) break;  // It shrank, which its header will show.
    if (count < 0 && errno != EINTR) fail_to("read", path);
    if (count > 0) done += static_cast<std::size_t>(count);
  }
  return {path, Bytes(data, done), memory};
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

  std::random_device random;
  temporary_path_ = text("{}.oarlock-{:08x}{:08x}.tmp", folder_, random(), random());
  descriptor_ = open(temporary_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_to("write", path_);
  if (exists) fchmod(descriptor_, old.st_mode & 0777);
}

Replacement::~Replacement() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

void Replacement::write_at(Index offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("write", path_);
    offset += count;
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

void Replacement::commit() {
  // The data must be on the disk before the name is, or a power cut could leave the name on an empty file.
  if (fsync(descriptor_) != 0 || close(std::exchange(descriptor_, -1)) != 0) fail_to("write", path_);
  if (rename(temporary_path_.c_str(), path_.c_str()) != 0) fail_to("replace", path_);
  temporary_path_.clear();
  fsync(OpenFile(folder_).descriptor());
}

}  // namespace oarlock::io
