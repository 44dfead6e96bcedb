// The names that users may give a scheme: tare's own, llm-compressor's presets and llama.cpp's mixes. Configs store
// only tare's own.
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

// Returns the llm-compressor presets whose names are not in tare's own table of schemes.
std::span<const Preset> presets();
// Looks among the presets and the schemes, ignoring letter case. Returns null for an unknown name.
const Scheme* find_preset(std::string_view name);
std::string preset_names();
// Returns the name that find_preset maps to this scheme, whatever its group size.
std::string preset_name(const Scheme& scheme);

}  // namespace tare
