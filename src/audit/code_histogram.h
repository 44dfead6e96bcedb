// Recognizes integer weights that are read under another zero-point convention than they were written in. Trained
// weights form a bell curve around zero, and the wrong convention moves it by exactly one step or by half the range. No
// other shape counts as a fault, since sound weights may be constant, one-sided, or a ramp.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tare {

class CodeHistogram {
 public:
  explicit CodeHistogram(int bits) : range_(1 << bits), counts_(2 * static_cast<size_t>(range_)) {}

  // Counts one code, minus its zero point.
  void add(int steps) { ++counts_[std::clamp(steps + range_, 0, (2 * range_) - 1)]; }

  // This happens when zero points that are stored minus 1 are taken as they are, or the other way round.
  bool is_off_by_one() const;
  // This happens when signed codes or zero points are taken as unsigned.
  bool is_wrapped() const;

 private:
  int range_;
  std::vector<int64_t> counts_;  // The first bin is that of -range_ steps.
};

}  // namespace tare
