// Notices when a source model is written to while a job reads it, as by a trainer's next save.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/file.h"

namespace tare {

// Records a file's metadata, which tells without reading the file whether it has been written since.
class FileStamp {
 public:
  explicit FileStamp(const Path& path);

  bool exists() const { return size_ >= 0; }
  bool same_as(const FileStamp& other) const;

 private:
  int64_t size_ = -1;
  int64_t write_time_ = 0;
  int64_t change_time_ = 0;
  uintmax_t links_ = 0;
  std::filesystem::perms permissions_{};
};

class SourceWatch {
 public:
  explicit SourceWatch(Path folder);  // Construct it before anything is read from the folder.

  const Path& folder() const { return folder_; }
  // Returns a file that has changed, if any has.
  std::optional<Path> changed_file();

 private:
  struct Watched {
    FileStamp stamp;
    bool may_go;  // A side file may be removed, since it was copied at the start.
  };

  Path folder_;
  std::map<std::string, Watched> files_;
};

}  // namespace tare
