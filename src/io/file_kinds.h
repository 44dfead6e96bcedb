// What a file in a model's folder is, as far as its name tells. Each function takes a name without a folder.
#pragma once

#include <string_view>

namespace tare {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kModulesFile = "modules.json";

// Loaders look for it under this very name: a config, a tokenizer's file or a chat template.
bool is_loader_file(std::string_view name);
// A JSON file of a loader's settings, which may name other files.
bool is_settings_file(std::string_view name);
// Named as transformers names a model's own code.
bool is_model_code(std::string_view name);

bool is_readme(std::string_view name);
// A README, licence, notice or use policy.
bool is_document(std::string_view name);

// The weights, or their index, as transformers saves them.
bool is_safetensors_part(std::string_view name);
bool is_pickled_part(std::string_view name);
bool is_adapter_part(std::string_view name);  // Its config or its weights.

// Whether a model's name has the extension of some file, so that it was meant as a path.
bool ends_like_a_file(std::string_view name);

}  // namespace tare
