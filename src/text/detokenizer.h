// Turns token ids back into text.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "io/field.h"

namespace tare {

using TokenBytes = std::unordered_map<int32_t, std::string>;

// A function from a token's spelling in the vocabulary to its bytes. read_decoder() builds one from tokenizer.json's
// `decoder`, or without that from whether the pre-tokenizer is `byte_level`.
using TokenDecoder = std::function<std::string(std::string_view spelling)>;
TokenDecoder read_decoder(const Field& decoder, bool byte_level);
std::string decode_byte_level(std::string_view spelling);
std::string decode_sentencepiece(std::string_view spelling);

// Gives the text that tokens add to what came before, so a leading space is kept. Special tokens and ids beyond the
// vocabulary add nothing.
class Detokenizer {
 public:
  explicit Detokenizer(TokenBytes bytes) : bytes_(std::move(bytes)) {}

  std::string bytes(std::span<const int32_t> tokens) const;
  std::string text(std::span<const int32_t> tokens) const;

 private:
  TokenBytes bytes_;
};

// Removes the characters from `bytes` and returns them as UTF-8, with U+FFFD for invalid bytes. Unless `to_the_end`, a
// character that more bytes could complete is left in `bytes`.
std::string take_characters(std::string& bytes, bool to_the_end);

}  // namespace tare
