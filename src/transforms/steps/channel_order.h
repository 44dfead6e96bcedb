// Permutes an MLP's inner channels so that similar ones share a block, and so a scale. Both of the MLP's sites are
// permuted, so engines need no index.
#pragma once

#include <vector>

#include "model/inventory.h"
#include "transforms/rearranged_weights.h"

namespace tare {

// Channel i becomes what channel order[i] was, in the outputs of `producer` and the inputs of `reader`.
void reorder_channels(const Site& producer, const Site& reader, const std::vector<int64_t>& order,
                      RearrangedWeights& weights);

}  // namespace tare
