#pragma once

#include <cstdint>
#include <optional>

#include "base/file.h"
#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/normalizer.h"
#include "text/pre_tokenizer.h"

namespace tare {

// What a tokenizer's files come to, in the order that text passes through.
struct TokenizerParts {
  AddedTokens raw_tokens;
  Normalizer normalizer;
  AddedTokens normalized_tokens;
  PreTokenizer pre_tokenizer;
  Bpe model;
  std::optional<int32_t> bos;
};

// Reads tokenizer.json, and the tokens that only tokenizer_config.json adds.
TokenizerParts read_tokenizer_json(const Path& model_folder);

}  // namespace tare
