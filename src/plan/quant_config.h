// Reads the `quantization` object of hf_quant_config.json, or the flat block that config.json has beside it. Both a
// checkpoint and a recipe come in this form.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/scheme.h"
#include "io/field.h"

namespace tare {

inline constexpr std::string_view kMixedPrecision = "MIXED_PRECISION";

bool is_mixed(const Field& entry);

// Reads a scheme with its group size and zero points, or none for null or "none". With `takes_presets`, it also takes
// llm-compressor's names.
std::optional<Scheme> read_scheme(const Field& entry, bool takes_presets = false);
const CacheScheme* read_cache_scheme(const Field& entry);

// Reads a positive number, or -1 for kWholeRow, which is also the default.
int read_group_size(const Field& size);
// Reads [rows, columns] into the format.
void read_tile_size(const Field& sizes, Format& format);

// Reads a list of strings, one string, or nothing.
std::vector<std::string> read_names(const Field& list);

}  // namespace tare
