// Builds the tokenizer that llama.cpp would from the "tokenizer." keys of a GGUF file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/field.h"
#include "text/tokenizer_parts.h"

namespace tare {

// Returns the key "tokenizer.ggml.NAME".
Field vocabulary_key(const Field& keys, std::string_view name);

bool has_gguf_tokenizer(const Field& keys);
TokenizerParts read_gguf_tokenizer(const Field& keys);

// llama.cpp ends generation at the tokens that the keys name, and at those that it knows by their spelling.
std::vector<int32_t> gguf_stop_tokens(const Field& keys);

// No key says that added tokens take the white space after them. llama.cpp infers it if a model's name has "Phi-3".
std::optional<size_t> find_phi3(std::string_view name);

// Returns the spelling of the token in a role such as "bos" or "padding", if the keys give one.
std::optional<std::string> gguf_special_token(const Field& keys, std::string_view role);

}  // namespace tare
