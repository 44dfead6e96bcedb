// Tells the layers whose transforms cannot be recovered from their weights. Recovery matches each row and column with
// its source's, which takes rows and columns that differ from each other and survive rounding.
#pragma once

#include <string>

#include "formats/weight_source.h"

namespace tare {

// The name up to its first number, such as "model.layers.3"; empty if it has none.
std::string layer_of(const std::string& tensor);

// Whether a weight has dead or faint channels, towering outliers, or a pattern in place of a bell around zero.
bool is_degenerate(const WeightSource& source, const TensorInfo& tensor);

}  // namespace tare
