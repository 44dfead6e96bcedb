// Rounding to nearest, and the choice of its scales.
#pragma once

#include <functional>
#include <vector>

#include "kernels/rounding.h"
#include "methods/statistics.h"

namespace tare {

// One of the matrices that engines fuse. It may be too large to hold, so it is seen a band of rows at a time.
struct GroupMember {
  float amax = 0;  // Needed only for a format with a tensor scale.
  std::function<void(const std::function<void(FloatRows)>&)> for_each_band;
  DType dtype = DType::kF32;
};

// The plain scales of the format's rule, for each member.
std::vector<WeightRounding> round_by_max(const std::vector<GroupMember>& group, const Format& format);

// The scales with the least error in the weights. The group shares its tensor scale.
std::vector<WeightRounding> round_by_least_error(const std::vector<GroupMember>& group, const Format& format);

// AWQ's clip search: as encode(), but each block takes the candidate with the least error in its part of the product.
class WeightedEncoder {
 public:
  SquaredSums encode(FloatRows weights, const WeightRounding& rounding, const BlockGram& gram, QuantizedTensor& out);

 private:
  Matrix errors_of(const QuantizedTensor& codes, ConstMatrix weights);

  QuantizedTensor tried_;
  Buffer weights_;
  Buffer decoded_;
};

}  // namespace tare
