// Measures how near a stored linear is to its source's.
#pragma once

#include <span>
#include <vector>

#include "layouts/stored_weights.h"

namespace tare {

// Sums of squares of the source's weights and of the error.
struct Match {
  double weight = 0;
  double error = 0;
  double weight_by_rows = 0;  // The same two sums, with each free row at its best factor.
  double error_by_rows = 0;
  std::vector<float> row_factors;  // Those factors, for the rows of one expert.

  double relative() const;
};

class LinearMatcher {
 public:
  LinearMatcher(const StoredWeights& stored, const WeightSource& source) : stored_(stored), source_(source) {}

  // Compares with the source after multiplying its columns by `factors`, if any, and allows for a stored pre-scale.
  // `free_rows` marks the rows of one expert that smoothing may have scaled, and may be empty.
  Match match(const MatrixSpec& matrix, std::span<const float> factors, const std::vector<bool>& free_rows);
  // Returns the relative error that round-to-nearest gives on the first band of that scaled source.
  double rtn_error(const PackedLinear& linear, std::span<const float> factors);

 private:
  Matrix read_source(const MatrixSpec& matrix, Range rows, std::span<const float> factors);
  Matrix read_stored(const MatrixSpec& matrix, Range rows);

  const StoredWeights& stored_;
  const WeightSource& source_;
  Buffer raw_;
  Buffer source_values_;
  Buffer stored_values_;
  QuantizedTensor codes_;
};

}  // namespace tare
