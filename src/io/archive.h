// Reads a data set's files from a folder or an archive, without unpacking it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace tare {

struct Member {
  std::string name;   // This is the file's name, without its folders.
  std::string place;  // Messages show this: the archive's path, and then the file's within it.
  std::string bytes;
};

// Visits the files whose name is `wanted`, in a folder and three levels below it, or anywhere in a tar or zip archive,
// which may be compressed. Hidden files and folders are passed over, and nothing is written. A path with ".." is an
// Error, and so is an archive that unpacks to more than `max_total`.
void for_each_member(const Path& path, const std::function<bool(std::string_view name)>& wanted, int64_t max_bytes,
                     const std::function<void(Member)>& visit, int64_t max_total = int64_t{4} << 30);

// Returns the files of a zip archive that is in memory, with their folders in their names. `file` is named in errors.
std::vector<Member> unpack_members(std::string_view bytes, const std::string& file, int64_t max_total);

class Archive;

// Streams the files of a tar or zip archive, or any other file or pipe as it is. Compression is undone in either.
class Unpacker {
 public:
  explicit Unpacker(const Path& path);
  ~Unpacker();

  // Steps to the next file that is not hidden, and returns its path in the archive, or "" if there is no archive.
  std::optional<std::string> next();
  std::string read(int64_t count);  // It gives fewer bytes only at that file's end.
  int64_t bytes_taken() const;      // It counts them as they are stored.

 private:
  std::unique_ptr<Archive> archive_;
  std::string member_;
};

}  // namespace tare
