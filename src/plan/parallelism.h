#pragma once

#include <vector>

#include "plan/plan.h"

namespace tare {

// The powers of two up to 64 among which an engine can share out the heads and every matrix, in whole blocks.
std::vector<int> tensor_parallel_sizes(const Plan& plan, const Inventory& inventory);

}  // namespace tare
