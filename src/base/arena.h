#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/buffer.h"

namespace tare {

// Hands out aligned pieces of memory that are all given back at once, and then serve again with no new page faults.
class Arena {
 public:
  std::span<std::byte> take(int64_t bytes);
  void reset();

 private:
  std::vector<Buffer> chunks_;
  size_t current_ = 0;
  int64_t used_ = 0;  // Of the current chunk.
};

}  // namespace tare
