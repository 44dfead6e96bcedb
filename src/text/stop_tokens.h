// The tokens at which a model's generation ends.
#pragma once

#include <cstdint>
#include <vector>

#include "io/field.h"

namespace tare {

// Returns an empty object if the folder has no generation_config.json.
Field read_generation_config(const Path& model_folder);

// Gives the eos_token_id values of config.json and generation_config.json, or those at which llama.cpp ends for a GGUF.
// Ids of `vocabulary` and above are left out.
std::vector<int32_t> stop_tokens(const Path& model, const Field& config, int64_t vocabulary);

}  // namespace tare
