// Decides which of a recipe's settings each linear gets.
#pragma once

#include <string>
#include <vector>

#include "model/model.h"
#include "plan/recipe.h"

namespace tare {

// Returns a setting for each site of the inventory, or null where it stays floats. Linears that engines hold as one
// layer get the same setting.
std::vector<const Setting*> select_sites(const Recipe& recipe, Extent widest, const Model& model,
                                         const Inventory& inventory, const WeightSource& source,
                                         std::vector<std::string>& warnings);

}  // namespace tare
