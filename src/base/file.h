// All file access goes through here, so that tests can inject faults. Every failure is an Error that names the file. A
// file that is missing or of the wrong kind is the input's fault, and anything else, such as a full disk, is the
// machine's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tare {

using Path = std::filesystem::path;

class File {
 public:
  static File open(const Path& path);            // This opens a regular file to read.
  static File create(const Path& path);          // An existing file is emptied.
  static File create_private(const Path& path);  // Only its owner may read a new file.
  static File open_or_create(const Path& path);  // An existing file is kept.
  // Opens an existing file write-only. If it could read, an NFS client would fetch whole pages, and write them back
  // over the bytes that other machines wrote.
  static File open_to_write(const Path& path);
  static File open_stream(const Path& path);  // It may be a pipe, which only read_next() can read.
  static File temporary(const Path& folder);  // The file has no name, so nothing is left behind.

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const Path& path() const { return path_; }
  int64_t size() const;
  // These are the file's ctime and mtime, in nanoseconds.
  int64_t change_time() const;
  int64_t write_time() const;

  // These transfer all the bytes or throw. Several threads may call them at once.
  void read(int64_t offset, std::span<std::byte> bytes) const;
  void write(int64_t offset, std::span<const std::byte> bytes) const;
  void write(int64_t offset, std::string_view text) const { write(offset, std::as_bytes(std::span(text))); }

  // Visits the whole file in order, `step` bytes at a time.
  void read_pieces(int64_t step, const std::function<void(int64_t offset, std::span<const std::byte>)>& visit) const;
  std::string read_next(int64_t count) const;  // It reads on from the last call, and gives fewer bytes only at the end.
  void copy_into(const File& copy) const;

  // The mapping is shared and read-only. It may reach past the file's end, but only what is written may be read.
  std::shared_ptr<std::byte> map(int64_t bytes) const;

  void resize(int64_t size) const;
  void sync() const;
  // Starts writing these bytes back now, so that a later sync has less to wait for.
  void start_sync(int64_t offset, int64_t bytes) const;
  // Frees the page cache of those among these bytes that have reached the disk.
  void evict(int64_t offset, int64_t bytes) const;
  // Takes an exclusive flock until the file is closed. Returns false if another process holds it, or has removed the
  // file.
  bool try_lock() const;
  // Waits for a shared flock, which keeps try_lock() from succeeding.
  void lock_shared() const;

 private:
  friend void sync_folder(const Path& folder);
  File(Path path, int flags, int permissions = 0666);

  Path path_;
  int descriptor_ = -1;
};

// Reads a whole file or pipe, and refuses one of more than `max_bytes`.
std::string read_file(const Path& path, int64_t max_bytes);
// Reads the first `max_bytes` of a regular file, or all of a shorter one.
std::string read_start(const Path& path, int64_t max_bytes);
void write_file(const Path& path, std::string_view contents);  // It syncs the file.
// Writes a temporary file and renames it, so that a reader finds the old contents or the new. Permissions are kept.
void replace_file(const Path& path, std::string_view contents);
void copy_contents(const Path& from, const Path& to);  // It syncs the copy.

// These follow links, and are false for what cannot be reached.
bool is_file(const Path& path);
bool is_folder(const Path& path);
bool path_exists(const Path& path);
// A pipe or a terminal can be read only once.
inline bool is_stream(const Path& path) { return path_exists(path) && !is_file(path) && !is_folder(path); }

std::vector<Path> list_folder(const Path& folder);     // The result is sorted.
Path real_path(const Path& path);                      // The result is absolute, with existing links resolved.
bool is_within(const Path& path, const Path& folder);  // It compares real paths. A folder is within itself.
int64_t free_space(const Path& folder);

void make_folders(const Path& folder);
void make_link(const Path& target, const Path& link);  // The link is symbolic, and replaces what is there.
void rename_path(const Path& from, const Path& to);
void remove_path(const Path& path);  // It is recursive, and a missing path is no error.
void sync_folder(const Path& folder);
// These never fail, so they are safe for cleaning up.
void try_remove(const Path& path) noexcept;
void remove_if_empty(const Path& folder) noexcept;

// Tests use this hook, which is called before each write, sync and rename, and returns an errno to fail with or 0. An
// empty function removes it.
using FileFault = std::function<int(std::string_view operation, const Path& path)>;
void inject_file_fault(FileFault fault);

}  // namespace tare
