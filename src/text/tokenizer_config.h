// Completes a vocabulary that has no tokenizer.json with its special and added tokens.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/field.h"
#include "text/tokenizer_parts.h"

namespace tare {

// What a tokenizer's Python class does where its files say nothing.
struct ClassDefaults {
  std::vector<std::string> special_tokens;  // Those that the vocabulary lacks are left out.
  std::string bos_token;
  bool add_bos_token = false;
};

// The files that go with a bare vocabulary: tokenizer_config.json, special_tokens_map.json and added_tokens.json. Each
// may be missing.
class TokenizerConfig {
 public:
  explicit TokenizerConfig(const Path& model_folder);

  Field operator[](std::string_view key) const { return config_[key]; }

  // The name has no final "Fast". If the config names no class, it follows from config.json's model_type, or is empty.
  const std::string& tokenizer_class() const { return class_; }
  [[noreturn]] void refuse_class(const Path& vocabulary, std::string_view unknown) const;

  // Sets the added tokens and BOS. `find` looks a token up in the vocabulary.
  using Finder = std::function<std::optional<int32_t>(std::string_view)>;
  void complete(TokenizerParts& parts, const ClassDefaults& defaults, const Finder& find) const;

 private:
  Field special(std::string_view key) const { return config_[key].or_else(special_tokens_[key]); }

  Field config_;
  Field special_tokens_;
  Field added_tokens_;
  std::string class_;
};

// These validate an added token's spelling, and read its flags.
std::string checked_spelling(const Field& token, const std::string& spelling);
AddedToken read_added_token(const Field& token, int32_t id);

}  // namespace tare
