#pragma once

#include <string>

#include "plan/recipe.h"

namespace tare {

// From the name of a ready recipe, or from a file: tare's YAML, an hf_quant_config.json or the config.json of a
// checkpoint that has one, also with other text around it. `scheme` is one that replaces the file's, or null.
Recipe read_recipe(const std::string& name, const Scheme* scheme);

// From tare's YAML. `name` is for errors.
Recipe parse_recipe(const std::string& text, const std::string& name);

bool is_yaml_recipe(std::string_view text);

}  // namespace tare
