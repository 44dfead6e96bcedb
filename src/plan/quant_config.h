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

// With the entry's group size and zero points. None where it says null or "none". A recipe may use llm-compressor's
// names too.
std::optional<Scheme> read_scheme(const Field& entry, bool takes_presets = false);
const CacheScheme* read_cache_scheme(const Field& entry);

// A positive number, or -1 for kWholeRow, which is also the default.
int read_group_size(const Field& size);
// [rows, columns]
void read_tile_size(const Field& sizes, Format& format);

// A list of strings, one string, or nothing.
std::vector<std::string> read_names(const Field& list);

}  // namespace tare
