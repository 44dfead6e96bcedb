#pragma once

#include "base/matrix.h"

namespace tare {

// The largest magnitude in the rows seen so far. Once a value is not finite, neither is this.
class Peak {
 public:
  void add(ConstMatrix rows);
  void merge(const Peak& other);
  float value() const { return value_; }

 private:
  float value_ = 0;
};

// The tensor scale that puts `peak` at `top`, or 1 where everything is zero.
float scale_for(float peak, float top);

}  // namespace tare
