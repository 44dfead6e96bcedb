// Finds out whether llama.cpp can tokenize as a model's own tokenizer does. Files spell one pre-tokenizer in many ways,
// so this compares what the stages do to probe texts.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/split_patterns.h"
#include "text/tokenizer.h"

namespace tare {

[[noreturn]] void refuse_gguf_tokenizer(const Tokenizer& source, const std::string& reason);

bool is_byte_level(const TokenizerParts& parts);
bool is_one_word(const TokenizerParts& parts, std::string_view bytes);

// Returns the style that cuts the same words. Failing that, it takes one that gives the same tokens on ordinary text.
const SplitStyle& choose_split_style(const Tokenizer& source, std::vector<std::string>& warnings);

// Reads the keys back. It refuses a difference on ordinary text, and warns of those that llama.cpp has with every file.
void compare_with_gguf(const Tokenizer& source, const Field& keys, std::vector<std::string>& warnings);

}  // namespace tare
