// Chooses the scales for round-to-nearest: from the largest magnitude (`max`), or by a search (`mse`, and AWQ's).
#pragma once

#include <functional>
#include <vector>

#include "kernels/rounding.h"
#include "methods/statistics.h"

namespace tare {

// One of the matrices that engines fuse. It may be too large to hold, so it is seen a band of rows at a time.
struct GroupMember {
  float amax = 0;  // Only a format with a tensor scale needs it.
  std::function<void(const std::function<void(FloatRows)>&)> for_each_band;
  DType dtype = DType::kF32;
};

// Gives each member the plain scales of the format's rule.
std::vector<WeightRounding> round_by_max(const std::vector<GroupMember>& group, const Format& format);

// Gives each member the scales with the least error in its weights. The group shares one tensor scale.
std::vector<WeightRounding> round_by_least_error(const std::vector<GroupMember>& group, const Format& format);

// Returns the decoded codes minus the weights, in `memory`.
Matrix rounding_errors(const QuantizedTensor& codes, ConstMatrix weights, Buffer& memory);

// AWQ's clip search. It rounds as encode() does, but each block takes the candidate scale with the least error in that
// block's part of the layer's output. It runs on the host.
class WeightedEncoder {
 public:
  SquaredSums encode(FloatRows weights, const WeightRounding& rounding, const BlockGram& gram, QuantizedTensor& out);

 private:
  QuantizedTensor tried_;
  Buffer weights_;
  Buffer decoded_;
};

}  // namespace tare
