#include "base/spill_file.h"

#include <utility>

#include "base/sizes.h"

namespace tare {

SpillFile::Place SpillFile::reserve(int64_t bytes) {
  if (bytes == 0) return {};
  const int64_t capacity = round_up(bytes, 64);
  const std::scoped_lock lock(mutex_);
  const auto gap = gaps_.lower_bound(capacity);
  if (gap == gaps_.end() || gap->first > 4 * capacity) return {std::exchange(end_, end_ + capacity), capacity};
  const Place place{gap->second, gap->first};
  gaps_.erase(gap);
  return place;
}

void SpillFile::release(const Place& place) {
  const std::scoped_lock lock(mutex_);
  if (place.capacity > 0) gaps_.emplace(place.capacity, place.offset);
}

}  // namespace tare
