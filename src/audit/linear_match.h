// How near a stored linear is to its source's.
#pragma once

#include <span>
#include <vector>

#include "layouts/stored_weights.h"

namespace tare {

// Sums of squares over the matrix.
struct Match {
  double weight = 0;
  double error = 0;
  double weight_by_rows = 0;  // With each free row of the source at its best factor.
  double error_by_rows = 0;
  std::vector<float> row_factors;  // For the rows of one expert.

  double relative() const;
};

class LinearMatcher {
 public:
  LinearMatcher(const StoredWeights& stored, const WeightSource& source) : stored_(stored), source_(source) {}

  // Against the source with each column multiplied by its factor, if there are any. A pre-scale is taken into account.
  // `free_rows` is for one expert, and may be empty for none.
  Match match(const MatrixSpec& matrix, std::span<const float> factors, const std::vector<bool>& free_rows);
  // The relative error that plain rounding gives the first band of that.
  double plain_error(const MatrixSpec& matrix, std::span<const float> factors);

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
