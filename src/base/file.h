// The one seam for file access. Every failure is an Error that names the file: a file that is missing or of the
// wrong kind is the input's fault, and anything else, such as a full disk, is the machine's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tare {

using Path = std::filesystem::path;

class File {
 public:
  static File open(const Path& path);            // A regular file, to read.
  static File create(const Path& path);          // Emptied if it exists.
  static File open_or_create(const Path& path);  // Kept if it exists.
  // One that exists. An NFS client would read pages that it is free to, and write them back over other machines' bytes.
  static File open_to_write(const Path& path);
  static File temporary(const Path& folder);  // Has no name, so nothing is left behind.

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const Path& path() const { return path_; }
  int64_t size() const;
  // In nanoseconds: of the last change to anything about it, and to its contents.
  int64_t change_time() const;
  int64_t write_time() const;

  // Whole or an error. Safe from several threads at once.
  void read(int64_t offset, std::span<std::byte> bytes) const;
  void write(int64_t offset, std::span<const std::byte> bytes) const;
  void write(int64_t offset, std::string_view text) const { write(offset, std::as_bytes(std::span(text))); }

  void resize(int64_t size) const;
  void sync() const;
  // Has the disk start on these bytes now, so that a later sync has less to wait for.
  void start_sync(int64_t offset, int64_t bytes) const;
  // Frees the page cache of those among these bytes that have reached the disk.
  void evict(int64_t offset, int64_t bytes) const;
  // An exclusive flock, held until the file is closed. False if someone else holds it, or held it and has removed it.
  bool try_lock() const;
  // Waits for a flock that others may hold too, but that keeps try_lock() from succeeding.
  void lock_shared() const;

 private:
  friend std::string read_file(const Path& path, int64_t max_bytes);
  friend void sync_folder(const Path& folder);
  File(Path path, int flags);

  Path path_;
  int descriptor_ = -1;
};

// Also reads a pipe. More than max_bytes is refused.
std::string read_file(const Path& path, int64_t max_bytes);
// As much of a regular file as there is, up to so many bytes.
std::string read_start(const Path& path, int64_t max_bytes);
void write_file(const Path& path, std::string_view contents);  // Synced.
// Written aside and renamed, so that a reader finds the old contents or the new. It keeps the old permissions.
void replace_file(const Path& path, std::string_view contents);
void copy_contents(const Path& from, const Path& to);  // Synced.

// These follow links, and are false for what cannot be reached.
bool is_file(const Path& path);
bool is_folder(const Path& path);
bool path_exists(const Path& path);

std::vector<Path> list_folder(const Path& folder);     // Sorted.
Path real_path(const Path& path);                      // Absolute, with the links in its existing part resolved.
bool is_within(const Path& path, const Path& folder);  // By real paths; true for the folder itself.
int64_t free_space(const Path& folder);

void make_folders(const Path& folder);
void make_link(const Path& target, const Path& link);  // Symbolic; replaces what is there.
void rename_path(const Path& from, const Path& to);
void remove_path(const Path& path);  // With all below it; a missing path is fine.
void sync_folder(const Path& folder);
// For cleaning up: these never fail.
void try_remove(const Path& path) noexcept;
void remove_if_empty(const Path& folder) noexcept;

// For tests: asked before each write, sync and rename, it returns the errno to fail with, or 0. Empty removes it.
using FileFault = std::function<int(std::string_view operation, const Path& path)>;
void inject_file_fault(FileFault fault);

}  // namespace tare
