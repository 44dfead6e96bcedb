// Reads the `quantization` object of hf_quant_config.json, or the flat block that config.json has beside it. Both a
// checkpoint and a recipe come in this form.
#pragma once

#include <string>
#include <vector>

#include "formats/scheme.h"
#include "io/field.h"

namespace tare {

// Null where the entry says null.
const Scheme* read_scheme(const Field& entry);
const CacheScheme* read_cache_scheme(const Field& entry);
std::vector<std::string> read_exclusions(const Field& entry);

}  // namespace tare
