#pragma once

#include "graph/quantize/quantized_graph.h"
#include "tare/tare.h"

namespace tare {

// What the config's fields ask for, and --method and --steps beside them.
GraphRecipe build_recipe(const BuildOptions& options, const BuildConfig& config);

std::vector<std::string> step_names(const GraphRecipe& recipe);
std::string_view rule_name(RangeRule rule);

// With those that have a field of their own, which come last and so count.
std::vector<std::string> all_settings(const BuildOptions& options);

// Each path is cut to its last component, for the command that the report keeps.
BuildOptions without_folders(BuildOptions options);

std::string build_method_names();
std::string build_step_names();

}  // namespace tare
