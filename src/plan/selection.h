// Which of a recipe's settings each linear gets.
#pragma once

#include <string>
#include <vector>

#include "model/model.h"
#include "plan/recipe.h"

namespace tare {

// One per site of the inventory, and null for a site that stays floats. What engines hold as one layer gets one
// setting throughout.
std::vector<const Setting*> select_sites(const Recipe& recipe, Extent widest, const Model& model,
                                         const Inventory& inventory, const WeightSource& source,
                                         std::vector<std::string>& warnings);

}  // namespace tare
