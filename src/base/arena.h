#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/buffer.h"

namespace tare {

// Hands out aligned blocks of memory that are all released at once. The memory is then reused, with no new page faults.
class Arena {
 public:
  std::span<std::byte> take(int64_t bytes);
  void reset();

 private:
  std::vector<Buffer> chunks_;
  size_t current_ = 0;
  int64_t used_ = 0;  // This counts bytes of the current chunk.
};

}  // namespace tare
