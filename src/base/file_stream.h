#pragma once

#include <cstdint>
#include <string>

#include "base/file.h"

namespace tare {

// Reads a file or a pipe once, from its start, and only as far as it is asked to.
class FileStream {
 public:
  explicit FileStream(Path path);
  FileStream(const FileStream&) = delete;
  FileStream& operator=(const FileStream&) = delete;
  ~FileStream();

  const Path& path() const { return path_; }
  // Returns the next `count` bytes, or fewer at the end.
  std::string read(int64_t count);

 private:
  Path path_;
  int descriptor_ = -1;
};

}  // namespace tare
