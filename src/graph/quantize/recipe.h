// Resolves the options of `build` and the fields of its Pulsar2 config into a GraphRecipe.
#pragma once

#include "graph/quantize/quantized_graph.h"
#include "tare/tare.h"

namespace tare {

// Reads --config, and applies the options that override its fields.
BuildConfig build_config(const BuildOptions& options);
// Combines what the config's fields ask for with --method and --steps.
GraphRecipe build_recipe(const BuildOptions& options, const BuildConfig& config);
// Adds a note for each field that has no effect under this recipe, or another one than in Pulsar2.
void note_unused_fields(BuildConfig& config, const GraphRecipe& recipe);

std::vector<std::string> step_names(const GraphRecipe& recipe);
std::string_view rule_name(RangeRule rule);
std::string build_step_names();

// Gives every override as FIELD=VALUE. --input, --output_dir and --output_name come last, so they win.
std::vector<std::string> all_settings(const BuildOptions& options);
// Cuts each path to its last component, so that the stored report shows no local folders.
BuildOptions without_folders(BuildOptions options);

}  // namespace tare
