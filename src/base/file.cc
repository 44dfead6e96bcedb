#include "base/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/sizes.h"

namespace tare {
namespace {

namespace fs = std::filesystem;

FileFault& injected_fault() {
  static FileFault fault;
  return fault;
}

[[noreturn]] void fail(std::string_view operation, const Path& path, int code) {
  Problem problem{.fault = Fault::kMachine,
                  .file = path,
                  .cause = fmt::format("cannot {} it: {}", operation, std::generic_category().message(code)),
                  .remedy = "check the disk and try again"};
  if (code == ENOSPC || code == EDQUOT || code == EFBIG) {
    problem.remedy = "the disk is full or a limit on it is reached: free some space, or write to another disk";
  } else if (code == EACCES || code == EPERM || code == EROFS) {
    problem.remedy = "check the permissions, or choose another place";
  } else if (code == EMFILE) {
    problem.remedy = "raise the limit on open files (ulimit -n)";
  } else if (code == ENOENT || code == ENOTDIR || code == EISDIR || code == ELOOP || code == ENAMETOOLONG ||
             code == EEXIST) {
    problem.fault = Fault::kInput;
    problem.remedy = "check the path";
  }
  throw Error(problem);
}

void check(std::string_view operation, const Path& path, const std::error_code& error) {
  if (error) fail(operation, path, error.value());
}

void consult_fault(std::string_view operation, const Path& path) {
  if (!injected_fault()) return;
  if (const int code = injected_fault()(operation, path); code != 0) fail(operation, path, code);
}

struct stat status_of(int descriptor, const Path& path) {
  struct stat status{};
  if (::fstat(descriptor, &status) != 0) fail("examine", path, errno);
  return status;
}

int64_t nanoseconds(const timespec& time) { return (time.tv_sec * 1'000'000'000) + time.tv_nsec; }

}  // namespace

File::File(Path path, int flags, int permissions) : path_(std::move(path)) {
  descriptor_ = ::open(path_.c_str(), flags | O_CLOEXEC, permissions);
  if (descriptor_ < 0) fail((flags & O_CREAT) != 0 ? "create" : "open", path_, errno);
}

File File::open(const Path& path) {
  File file(path, O_RDONLY | O_NONBLOCK);  // Opening a pipe would otherwise wait for its writer.
  if (!S_ISREG(status_of(file.descriptor_, path).st_mode)) {
    throw Error({.file = path, .cause = "it is not a regular file", .remedy = "check the path"});
  }
  return file;
}

File File::create(const Path& path) { return {path, O_RDWR | O_CREAT | O_TRUNC}; }

File File::create_private(const Path& path) { return {path, O_RDWR | O_CREAT | O_TRUNC, 0600}; }

File File::open_or_create(const Path& path) { return {path, O_RDWR | O_CREAT}; }

File File::open_to_write(const Path& path) { return {path, O_WRONLY}; }

File File::open_stream(const Path& path) { return {path, O_RDONLY}; }

File File::temporary(const Path& folder) {
  std::string name = folder / "tare-spill-XXXXXX";
  const int reserved = ::mkstemp(name.data());
  if (reserved < 0) fail("create a file in", folder, errno);
  ::close(reserved);
  File file(name, O_RDWR);
  remove_path(name);
  return file;
}

File::File(File&& other) noexcept : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

int64_t File::size() const { return status_of(descriptor_, path_).st_size; }

int64_t File::change_time() const { return nanoseconds(status_of(descriptor_, path_).st_ctim); }
int64_t File::write_time() const { return nanoseconds(status_of(descriptor_, path_).st_mtim); }

void File::read(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("read", path_, errno);
    if (count == 0) {
      throw Error({.file = path_,
                   .cause = fmt::format("it ends at byte {}, sooner than expected", offset),
                   .remedy = "make sure that nothing changes the file during the run"});
    }
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void File::write(int64_t offset, std::span<const std::byte> bytes) const {
  consult_fault("write", path_);
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("write", path_, errno);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void File::read_pieces(int64_t step, const std::function<void(int64_t, std::span<const std::byte>)>& visit) const {
  std::vector<std::byte> bytes;
  for (int64_t offset = 0, total = size(); offset < total; offset += step) {
    bytes.resize(std::min(step, total - offset));
    read(offset, bytes);
    visit(offset, bytes);
  }
}

std::string File::read_next(int64_t count) const {
  std::string bytes(count, '\0');
  int64_t filled = 0;
  while (filled < count) {
    const ssize_t got = ::read(descriptor_, bytes.data() + filled, count - filled);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail("read", path_, errno);
    if (got == 0) break;
    filled += got;
  }
  bytes.resize(filled);
  return bytes;
}

void File::copy_into(const File& copy) const {
  read_pieces(kMiB, [&](int64_t offset, std::span<const std::byte> bytes) { copy.write(offset, bytes); });
}

std::shared_ptr<std::byte> File::map(int64_t bytes) const {
  void* pages = ::mmap(nullptr, bytes, PROT_READ, MAP_SHARED | MAP_NORESERVE, descriptor_, 0);
  if (pages == MAP_FAILED) fail("map", path_, errno);
  return {static_cast<std::byte*>(pages), [bytes](std::byte* own) { ::munmap(own, bytes); }};
}

void File::resize(int64_t size) const {
  if (::ftruncate(descriptor_, size) != 0) fail("resize", path_, errno);
}

void File::sync() const {
  consult_fault("sync", path_);
  // Some network file systems cannot sync a folder, and say EINVAL.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail("sync", path_, errno);
}

// This is only a hint, and the real sync reports any failure.
void File::start_sync(int64_t offset, int64_t bytes) const {
  ::sync_file_range(descriptor_, offset, bytes, SYNC_FILE_RANGE_WRITE);
}

void File::evict(int64_t offset, int64_t bytes) const {
  ::posix_fadvise(descriptor_, offset, bytes, POSIX_FADV_DONTNEED);
}

bool File::try_lock() const {
  // On a file system without locks, going on unguarded is more useful than refusing every job.
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) != 0) return errno != EWOULDBLOCK;
  return status_of(descriptor_, path_).st_nlink > 0;
}

void File::lock_shared() const { ::flock(descriptor_, LOCK_SH); }

std::string read_file(const Path& path, int64_t max_bytes) {
  if (is_folder(path)) fail("read", path, EISDIR);
  const File file = File::open_stream(path);
  const auto require_within_limit = [&](int64_t size) {
    if (size <= max_bytes) return;
    throw Error({.file = path,
                 .cause = fmt::format("it is larger than {}, the limit for a file of its kind", format_size(max_bytes)),
                 .remedy = "check that it is the right file, or give a part of it"});
  };
  require_within_limit(file.size());
  std::string contents;
  contents.reserve(file.size());
  constexpr int64_t kChunk = 64 * kKiB;
  while (true) {
    const std::string chunk = file.read_next(kChunk);
    require_within_limit(std::ssize(contents) + std::ssize(chunk));
    contents += chunk;
    if (std::ssize(chunk) < kChunk) return contents;
  }
}

std::string read_start(const Path& path, int64_t max_bytes) {
  const File file = File::open(path);
  std::string start(std::min(file.size(), max_bytes), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  return start;
}

void write_file(const Path& path, std::string_view contents) {
  const File file = File::create(path);
  file.write(0, contents);
  file.sync();
}

void replace_file(const Path& path, std::string_view contents) {
  make_folders(path.parent_path());
  const Path aside = path.parent_path() / fmt::format(".{}.{}", path.filename().string(), ::gettid());
  try {
    write_file(aside, contents);
    if (struct stat old{}; ::stat(path.c_str(), &old) == 0) ::chmod(aside.c_str(), old.st_mode);
    rename_path(aside, path);
  } catch (const Error&) {
    remove_path(aside);
    throw;
  }
}

void copy_contents(const Path& from, const Path& to) {
  const File source = File::open(from);
  const File copy = File::create(to);
  source.copy_into(copy);
  copy.sync();
}

bool is_file(const Path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_folder(const Path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool path_exists(const Path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

std::vector<Path> list_folder(const Path& folder) {
  std::error_code error;
  std::vector<Path> paths;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  check("list", folder, error);
  std::ranges::sort(paths);
  return paths;
}

Path real_path(const Path& path) {
  if (path.empty()) fail("resolve", path, ENOENT);
  std::error_code error;
  Path real = fs::absolute(path, error);
  // A second pass resolves the links that follow "missing/..", which the first leaves.
  for (int pass = 0; pass < 2 && !error; ++pass) real = fs::weakly_canonical(real, error);
  check("resolve", path, error);
  return real.has_filename() ? real : real.parent_path();
}

bool is_within(const Path& path, const Path& folder) {
  const Path inner = real_path(path);
  const Path outer = real_path(folder);
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
}

int64_t free_space(const Path& folder) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  check("examine", folder, error);
  // Some FUSE file systems report no capacity at all.
  return space.capacity == 0 ? INT64_MAX : static_cast<int64_t>(std::min<uintmax_t>(space.available, INT64_MAX));
}

void make_folders(const Path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  check("create", folder, error);
}

void make_link(const Path& target, const Path& link) {
  // The link is made under another name and renamed, so that a reader never finds the name missing.
  const Path aside = link.parent_path() / fmt::format(".{}.{}", link.filename().string(), ::getpid());
  remove_path(aside);
  std::error_code error;
  fs::create_symlink(target, aside, error);
  check("create", link, error);
  try {
    rename_path(aside, link);
  } catch (const Error&) {
    fs::remove(aside, error);
    throw;
  }
}

void rename_path(const Path& from, const Path& to) {
  consult_fault("rename", from);
  std::error_code error;
  fs::rename(from, to, error);
  check("rename", from, error);
}

void remove_path(const Path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  check("remove", path, error);
}

void try_remove(const Path& path) noexcept {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

void remove_if_empty(const Path& folder) noexcept { ::rmdir(folder.c_str()); }

void sync_folder(const Path& folder) { File(folder, O_RDONLY | O_DIRECTORY).sync(); }

void inject_file_fault(FileFault fault) { injected_fault() = std::move(fault); }

}  // namespace tare
