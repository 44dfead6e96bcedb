// What a file in a model's folder is, as far as its name tells. Each function takes a name without a folder.
#pragma once

#include <span>
#include <string_view>

namespace tare {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
// It holds safetensors, under an ending that no engine takes for the model's weights.
inline constexpr const char* kBasisFile = "tare_basis.dat";
inline constexpr const char* kModulesFile = "modules.json";

// Whether loaders look for a file of exactly this name: a config, a tokenizer's file or a chat template.
bool is_loader_file(std::string_view name);
// Whether it is a JSON file of a loader's settings, which may name other files.
bool is_settings_file(std::string_view name);
// Whether it is named as transformers names a model's custom code.
bool is_model_code(std::string_view name);

inline constexpr const char* kModelCard = "README.md";
// An output keeps its source's card under this name, so that the source's scores are not shown as its own.
inline constexpr const char* kSourceCard = "README_source.md";
bool is_readme(std::string_view name);
// Whether it is a README, a licence, a notice or a use policy.
bool is_document(std::string_view name);

// These match the weights and their index, as transformers saves them.
bool is_safetensors_part(std::string_view name);
bool is_pickled_part(std::string_view name);
bool is_adapter_part(std::string_view name);  // This matches a PEFT adapter's config or weights.

// Whether a model's name has the extension of some file, so that it was meant as a path.
bool ends_like_a_file(std::string_view name);

bool ends_with_any(std::string_view text, std::span<const std::string_view> endings);
bool has_any_part(std::string_view text, std::span<const std::string_view> parts);

}  // namespace tare
