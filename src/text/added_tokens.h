// The added tokens of a Hugging Face tokenizer, such as <|im_start|>.
#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace tare {

struct AddedToken {
  int32_t id;
  bool lstrip;       // The match also takes the white space before it.
  bool rstrip;       // The match also takes the white space after it.
  bool single_word;  // It matches only where no letter or digit touches it.
  bool special;      // It is left out of decoded text.
};

// Tokens that are found by their spelling, before the text is cut into words. The leftmost wins, then the longest.
class AddedTokens {
 public:
  void add(std::string_view spelling, const AddedToken& token);

  // Calls the two functions in the text's order. A gap is a view into the text, and is never empty.
  void split(std::string_view text, const std::function<void(int32_t id)>& on_token,
             const std::function<void(std::string_view gap)>& on_gap) const;

 private:
  struct Match {
    const AddedToken* token = nullptr;
    size_t length = 0;
  };
  Match longest_prefix(std::string_view text) const;

  // A trie whose root is node 0.
  std::vector<std::optional<AddedToken>> nodes_{1};
  std::unordered_map<size_t, size_t> children_;  // The key is node * 256 + byte.
  std::bitset<256> first_bytes_;
};

}  // namespace tare
