// Which linears a recipe quantizes, and how to name the rest so that every engine agrees.
#pragma once

#include <string>
#include <vector>

#include "model/model.h"
#include "plan/recipe.h"

namespace tare {

// One flag per site of the inventory. What engines hold as one layer is quantized whole or not at all.
std::vector<bool> select_sites(const Recipe& recipe, const Model& model, const Inventory& inventory,
                               const WeightSource& source, std::vector<std::string>& warnings);

// Sorted.
std::vector<std::string> exclusion_list(const Model& model, const Inventory& inventory,
                                        const std::vector<bool>& quantized);

}  // namespace tare
