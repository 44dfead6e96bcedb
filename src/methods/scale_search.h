// The methods that need no data. Both round to nearest, and differ in their scales.
#pragma once

#include <vector>

#include "methods/method.h"

namespace tare {

// ModelOpt's rule: each scale maps the largest magnitude under it to the grid's largest value.
std::vector<WeightRounding> round_by_max(const std::vector<GroupMember>& group, const Format& format);

// The scales with the least squared error in the weights. The group shares its tensor scale.
std::vector<WeightRounding> round_by_least_error(const std::vector<GroupMember>& group, const Format& format);

}  // namespace tare
