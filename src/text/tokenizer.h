// Tokenizes text as the model's own Hugging Face, SentencePiece or tiktoken tokenizer does.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/file.h"
#include "text/detokenizer.h"
#include "text/text_source.h"

namespace tare {

struct TokenizerParts;

// A tokenizer is cheap to copy, and several threads may use one at once.
class Tokenizer {
 public:
  // Loads tokenizer.json, or else a SentencePiece model, a tiktoken file, or vocab.json with merges.txt. The path may
  // also be a GGUF file, or a folder of one.
  static Tokenizer load(const Path& model_folder);
  static bool exists_in(const Path& model_folder);  // One of those is there, whether or not it can be read.

  const Path& file() const { return file_; }  // This file holds the vocabulary.

  // No special tokens are added, though those spelled out in the text are found.
  std::vector<int32_t> encode(std::string_view text) const;
  // Returns the first `count` ids of encode(text), or all if there are fewer, without encoding a far longer text.
  std::vector<int32_t> encode_first(std::string_view text, int64_t count) const;
  std::vector<int32_t> encode_first(const TextSource& source, int64_t count) const;

  // The token that the model expects at the start of a sequence, if any.
  std::optional<int32_t> bos() const;

  Detokenizer detokenizer() const;
  const TokenizerParts& parts() const { return *parts_; }

 private:
  Tokenizer(Path file, std::shared_ptr<const TokenizerParts> parts)
      : file_(std::move(file)), parts_(std::move(parts)) {}

  Path file_;
  std::shared_ptr<const TokenizerParts> parts_;
};

}  // namespace tare
