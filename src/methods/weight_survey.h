// What the transforms need to know about the weights that read one input.
#pragma once

#include <vector>

#include "formats/weight_source.h"
#include "methods/statistics.h"

namespace tare {

// Reads the matrices once, for the statistics of their columns and an evenly spaced sample of their rows.
class WeightSurvey {
 public:
  WeightSurvey(const std::vector<const MatrixSpec*>& matrices, const WeightSource& source);

  Channels columns;
  Matrix sample;

 private:
  Buffer memory_;
};

// Reads rows as F32. It widens them within `buffer`, and so needs no other memory.
Matrix read_widened(const WeightSource& source, const MatrixSpec& matrix, Range rows, Buffer& buffer);

}  // namespace tare
