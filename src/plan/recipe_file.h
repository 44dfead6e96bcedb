// Reads recipes: tare's own YAML, and ModelOpt's configs.
#pragma once

#include <string>

#include "plan/recipe.h"

namespace tare {

// `name` is a built-in recipe or a file: tare's YAML, an hf_quant_config.json, or the config.json of a quantized
// checkpoint. The file may have other text around it. `scheme` overrides the file's, unless it is null.
Recipe read_recipe(const std::string& name, const Scheme* scheme);

// Parses tare's YAML. `name` is for errors.
Recipe parse_recipe(const std::string& text, const std::string& name);

bool is_yaml_recipe(std::string_view text);

}  // namespace tare
