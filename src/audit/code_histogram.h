// Recognizes integer weights that are read under another zero-point convention than they were written in.
//
// Trained weights form a bell around zero, and the wrong convention moves that bell by exactly one step or by half the
// range. Nothing else counts, since weights may as well be constant, one-sided, or a ramp.
#pragma once

#include <cstdint>
#include <vector>

namespace tare {

class CodeHistogram {
 public:
  explicit CodeHistogram(int bits) : range_(1 << bits), counts_(2 * static_cast<size_t>(range_)) {}

  // A code less its zero point.
  void add(int steps);

  // As when zero points that are stored less 1 are taken as they are, or the other way round.
  bool is_off_by_one() const;
  // As when signed codes or zero points are taken as unsigned.
  bool is_wrapped() const;

 private:
  int range_;
  std::vector<int64_t> counts_;  // From -range_ steps on.
};

}  // namespace tare
