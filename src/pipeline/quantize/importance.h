// Guesses from the weights alone which of a site's inputs are large. It stands in for an imatrix where there is no
// data; see WeightRounding::importance. An empty result stands for inputs that are alike.
#pragma once

#include <vector>

#include "model/model.h"

namespace tare {

std::vector<float> guess_importance(const Site& site, const Model& model, const WeightSource& weights);

}  // namespace tare
