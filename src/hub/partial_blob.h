#pragma once

#include <cstdint>
#include <functional>

#include "base/file.h"

namespace tare {

// A download on its way into the hub's cache. Like huggingface_hub's, it is in a file of this process's own,
// HASH.XXXXXXXX.incomplete, because some cluster file systems grant a lock to everyone who asks.
class PartialBlob {
 public:
  // It starts with what an earlier run of tare left. `blob` is named after the hash of its `size` bytes.
  PartialBlob(Path blob, int64_t size);
  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;
  ~PartialBlob();  // The partial file stays on disk, for a later run.

  // Returns how many bytes earlier runs have left for this blob.
  static int64_t bytes_left(const Path& blob, int64_t size);

  const File& file() const { return file_; }
  // Moves it into place if it has the right hash, and otherwise empties it. `on_tick` is called now and then.
  bool commit(const std::function<void()>& on_tick);

 private:
  Path blob_;
  File file_;
};

}  // namespace tare
