// The regular expressions that cut text into words in byte-level tokenizers, for files that only name theirs.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer_parts.h"

namespace tare {

// Each pattern cuts the pieces that the one before it left. The syntax is Oniguruma's, as in tokenizer.json.
using SplitPatterns = std::vector<std::string>;

// The words come out spelled for a byte-level vocabulary. No patterns stand for GPT-2's.
PreTokenizer byte_level_words(const SplitPatterns& patterns, const Path& file, bool add_prefix_space = false);

struct SplitStyle {
  std::string_view names;  // These are llama.cpp's `pre` values, with spaces between. tare writes the first.
  SplitPatterns patterns;
  SplitPatterns approximation = {};  // If llama.cpp lacks the original patterns, it uses these.
  bool ignore_merges = false;        // With this, llama.cpp also adds BOS unless it is told not to.

  std::string_view name() const { return names.substr(0, names.find(' ')); }
  const SplitPatterns& in_llama_cpp() const { return approximation.empty() ? patterns : approximation; }
};

const std::vector<SplitStyle>& split_styles();
const SplitStyle* find_split_style(std::string_view name);  // It returns null for an unknown name.

}  // namespace tare
