// Chooses the range that an ONNX activation's grid spans: by min-max, percentile, squared error or KL divergence.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/affine.h"

namespace tare {

enum class RangeRule : uint8_t { kMinMax, kPercentile, kMse, kKl };

// Counts a tensor's values in equal bins over its extent, which must be known first.
struct Histogram {
  static constexpr int64_t kBins = 4096;

  ValueRange extent;
  std::vector<int64_t> counts = std::vector<int64_t>(kBins + 1);  // The last entry counts the zeros.
};

// Unsigned codes span the range; signed ones are symmetric about a zero point of 0.
AffineGrid grid_for(const ValueRange& range, int bits, bool is_signed);

ValueRange choose_range(RangeRule rule, const Histogram& histogram, int bits, bool is_signed);

}  // namespace tare
