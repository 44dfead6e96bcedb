// A tokenizer and its chat template as the "tokenizer." keys of a GGUF file.
#pragma once

#include <string>
#include <vector>

#include "io/field.h"

namespace tare {

// Returns the keys for a model's folder, with one token for each of the embedding's `rows`. Throws an Error if
// llama.cpp would split text differently. A folder without a tokenizer gets llama.cpp's "none", and a warning.
// The keys include general.name, which is `name` or close to it, since that too changes how llama.cpp tokenizes.
Json gguf_tokenizer_keys(const Path& model_folder, const Field& config, int64_t rows, const std::string& name,
                         std::vector<std::string>& warnings);

}  // namespace tare
