#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "formats/scheme.h"
#include "methods/method.h"
#include "plan/pattern.h"

namespace tare {

// The linears that a job quantizes. Each takes in those after it.
enum class Extent : uint8_t { kAll, kMlp, kExperts };

// By --scope's names, in any letter case.
std::optional<Extent> find_extent(std::string_view name);
std::string extent_names();

// What the user asked for, before it meets a model.
struct Recipe {
  const Scheme* scheme = nullptr;
  const CacheScheme* cache = nullptr;  // Null leaves the KV cache as it is.
  const Method* method = nullptr;
  std::optional<Extent> extent;
  std::vector<Pattern> exclude;  // Each must match.
  // From a file, which may have been written for a sibling model, so one that matches nothing is only a warning.
  std::vector<Pattern> listed_exclude;
  std::string file;
  std::vector<std::string> warnings;
};

// From an hf_quant_config.json, or the config.json of a checkpoint that has one, also with other text around it.
// `scheme` is one that replaces the file's, or null.
Recipe read_recipe(const Path& file, const Scheme* scheme);

}  // namespace tare
