// Rotates each attention head's values by a Hadamard matrix, and the output projection's inputs back, which spreads
// outliers over the head. This is the head-wise rotation of QuaRot (Ashkboos et al., 2024, arXiv:2404.00456). It folds
// into the weights, so engines need no support for it.
#pragma once

#include "model/inventory.h"
#include "transforms/rearranged_weights.h"

namespace tare {

// Returns the size of the Hadamard matrix that fits between an attention's values and this site, or 0 if none does.
int64_t rotation_size(const Site& site);

// `reader` is the output projection, and must have a rotation_size.
void rotate_values(const Site& reader, RearrangedWeights& weights);

LinearBasis::HeadRotation head_rotation(const Absorber& values);
// Rotates those rows of a whole weight matrix, or of a bias as one column, that make the values.
void rotate_value_heads(const Absorber& values, Matrix rows);

}  // namespace tare
