// The names that users may give a scheme: tare's own, and llm-compressor's. A checkpoint's config has only the first.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "formats/scheme.h"

namespace tare {

struct Preset {
  std::string_view name;
  Scheme scheme;
};

// Those of llm-compressor's that tare has no other name for.
std::span<const Preset> presets();
// In any letter case. Null for an unknown name.
const Scheme* find_preset(std::string_view name);
std::string preset_names();
// The name that find_preset turns into this scheme, whatever its group size.
std::string preset_name(const Scheme& scheme);

}  // namespace tare
