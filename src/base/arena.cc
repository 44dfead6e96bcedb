#include "base/arena.h"

#include <algorithm>

#include "base/sizes.h"

namespace tare {

std::span<std::byte> Arena::take(int64_t bytes) {
  // A page costs memory only once it is written, so the end of a chunk that goes unused costs none.
  constexpr int64_t kChunk = 64 * kMiB;
  constexpr int64_t kAlignment = 64;
  if (used_ > 0 && used_ + bytes > std::ssize(chunks_[current_].bytes())) {
    ++current_;
    used_ = 0;
  }
  if (current_ == chunks_.size()) chunks_.emplace_back();
  if (used_ == 0) chunks_[current_].resize(std::max(bytes, kChunk));
  const std::span<std::byte> piece = chunks_[current_].bytes().subspan(used_, bytes);
  used_ += round_up(bytes, kAlignment);
  return piece;
}

void Arena::reset() {
  current_ = 0;
  used_ = 0;
}

}  // namespace tare
