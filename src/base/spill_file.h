// Disk space for the activations and weights that a job does not hold in memory.
#pragma once

#include <map>
#include <mutex>

#include "base/file.h"

namespace tare {

// The file has no name, so nothing is left behind. Several threads may use it at once.
class SpillFile {
 public:
  struct Place {
    int64_t offset = 0;  // It is a multiple of 64.
    int64_t capacity = 0;
  };

  explicit SpillFile(const Path& folder) : file_(File::temporary(folder)) {}

  Place reserve(int64_t bytes);
  void release(const Place& place);  // A later reserve() may give it out again.

  // `skip` counts bytes from the start of the place.
  void write(const Place& place, int64_t skip, std::span<const std::byte> bytes) const {
    file_.write(place.offset + skip, bytes);
  }
  void read(const Place& place, int64_t skip, std::span<std::byte> bytes) const {
    file_.read(place.offset + skip, bytes);
  }
  std::shared_ptr<std::byte> map(int64_t bytes) const { return file_.map(bytes); }

 private:
  File file_;
  std::mutex mutex_;
  int64_t end_ = 0;
  std::multimap<int64_t, int64_t> gaps_;  // It maps a free gap's capacity to its offset.
};

}  // namespace tare
