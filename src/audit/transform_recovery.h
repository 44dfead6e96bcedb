// Finds, from the stored weights alone, how a checkpoint's inner channels were turned or reordered.
#pragma once

#include "layouts/stored_weights.h"
#include "transforms/rearranged_weights.h"

namespace tare {

// Each does to `source` what was done to the checkpoint, and says whether that is anything. The sites' tensors are
// readable on both sides.
bool recover_rotation(const StoredWeights& stored, const Site& reader, RearrangedWeights& source);
bool recover_order(const StoredWeights& stored, const Site& maker, const Site& reader, RearrangedWeights& source);

// The most that those, and then reading such a source, hold.
int64_t recovering_memory(const Inventory& inventory);

}  // namespace tare
