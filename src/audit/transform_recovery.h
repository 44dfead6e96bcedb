// Finds, from the stored weights alone, the Hadamard rotations and channel permutations that a checkpoint was given.
#pragma once

#include "layouts/stored_weights.h"
#include "transforms/rearranged_weights.h"

namespace tare {

// Each applies the transform that it finds to `source`, and returns whether there was one. The sites' tensors must be
// readable on both sides.
bool recover_rotation(const StoredWeights& stored, const Site& reader, RearrangedWeights& source);
bool recover_order(const StoredWeights& stored, const Site& producer, const Site& reader, RearrangedWeights& source);

// Returns the peak bytes that those two need, along with reading the transformed source.
int64_t recovery_memory(const Inventory& inventory);

// Recovery needs rows and columns that differ from each other and survive rounding. It can fail on a degenerate weight:
// one with dead or faint channels, huge outliers, or a pattern in place of a bell curve around zero.
bool is_degenerate(const WeightSource& source, const TensorInfo& tensor);
// Returns the name up to its first number, such as "model.layers.3". Empty if it has none.
std::string layer_of(const std::string& tensor);

}  // namespace tare
