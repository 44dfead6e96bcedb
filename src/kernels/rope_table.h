// The cosines and sines by which RoPE rotates queries and keys.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "base/matrix.h"

namespace tare {

// Fills a row of cosines and of sines, both times the amplitude, with the angle position(pair) x frequency of each
// pair.
void fill_angles(std::span<const float> frequencies, double amplitude,
                 const std::function<int64_t(int64_t pair)>& position, float* cosines, float* sines);

class RopeTable {
 public:
  // Makes the table hold at least `length` positions for these frequencies, which are in radians per position. It grows
  // ahead of need, up to `reach` positions.
  void cover(const std::vector<float>& frequencies, double amplitude, int64_t length, int64_t reach);

  // Both are [position][pair], and include the amplitude.
  ConstMatrix cosines() const { return table_.with_rows({0, length_}); }
  ConstMatrix sines() const { return table_.with_rows({length_, length_}); }

 private:
  std::vector<float> frequencies_;
  double amplitude_ = 0;
  int64_t length_ = 0;
  Buffer memory_;
  ConstMatrix table_;  // The sines follow the cosines, on the current device.
};

}  // namespace tare
