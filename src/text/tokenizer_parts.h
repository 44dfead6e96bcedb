#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/file.h"
#include "base/sizes.h"
#include "text/added_tokens.h"
#include "text/detokenizer.h"
#include "text/normalizer.h"
#include "text/pre_tokenizer.h"

namespace tare {

// A tokenizer's stages, in the order that text passes through them.
struct TokenizerParts {
  AddedTokens raw_tokens;
  Normalizer normalizer;
  AddedTokens normalized_tokens;
  PreTokenizer pre_tokenizer;
  std::function<void(Piece word, std::vector<int32_t>& ids)> model;  // Appends to `ids`.
  std::optional<int32_t> bos;

  std::unordered_map<int32_t, std::string> added_text;  // What each added token decodes to.
  std::function<TokenBytes()> vocabulary_bytes;         // It is made only for decoding.
};

// Reads tokenizer.json, and the tokens that only tokenizer_config.json adds.
TokenizerParts read_tokenizer_json(const Path& model_folder);

inline constexpr int64_t kLargestVocabularyFile = 32 * kMiB;

// These read a vocabulary that has no tokenizer.json. Each also reads the files of a TokenizerConfig.
TokenizerParts read_sentencepiece(const Path& file, const std::string& contents);
TokenizerParts read_ranks(const Path& file);  // tiktoken's lines of `BASE64 RANK`.
TokenizerParts read_vocab_and_merges(const Path& model_folder);

bool starts_like_ranks(std::string_view contents);

}  // namespace tare
