#pragma once

#include <vector>

#include "formats/weight_source.h"
#include "methods/statistics.h"

namespace tare {

// The columns' statistics, and rows taken evenly from all the matrices.
class WeightSurvey {
 public:
  WeightSurvey(const std::vector<const MatrixSpec*>& matrices, const WeightSource& source);

  Channels columns;
  Matrix sample;

 private:
  Buffer memory_;
};

}  // namespace tare
