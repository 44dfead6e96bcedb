// Subtracts each input channel's mean in the bias that makes it, and adds its effect back in the reader's bias, so the
// inputs fit a symmetric grid better. Outlier Suppression+ (Wei et al., 2023, arXiv:2304.09145) shifts channels alike.
#pragma once

#include <span>

#include "formats/weight_view.h"
#include "model/inventory.h"

namespace tare {

// Whether the site has both biases that a shift needs. The caller checks that no other site reads its inputs.
bool can_shift(const Site& site);

// Subtracts `shifts`, which Absorber::source_of indexes, from the inputs of a site that can_shift.
void shift_inputs(const Site& reader, std::span<const float> shifts, WeightView& weights);

}  // namespace tare
