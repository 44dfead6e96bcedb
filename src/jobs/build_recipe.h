#pragma once

#include "graph/quantized_graph.h"
#include "tare/tare.h"

namespace tare {

// What the config's fields ask for, and --method and --steps beside them.
GraphRecipe build_recipe(const BuildOptions& options, const BuildConfig& config);

std::vector<std::string> step_names(const GraphRecipe& recipe);
std::string_view rule_name(RangeRule rule);

}  // namespace tare
