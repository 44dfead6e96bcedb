#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "io/field.h"
#include "text/detokenizer.h"
#include "text/string_map.h"

namespace tare {

// Byte-pair encoding (Sennrich et al., 2015, arXiv:1508.07909): a word starts as its characters, and the neighbours
// with the lowest-ranked merge are joined until no merge applies.
class Bpe {
 public:
  explicit Bpe(const Field& model);  // The field is tokenizer.json's `model`.
  Bpe(const Field& vocabulary, const Field& merges);

  struct Options {
    bool ignore_merges;
    bool byte_fallback;
  };
  Bpe(StringMap<int32_t> vocabulary, const Options& options);  // It has no merges yet.
  // Returns false if either part or the whole is not a token. A pair keeps the first rank that it is given.
  bool add_merge(std::string_view left, std::string_view right, int32_t rank);
  // Lets any two tokens that spell a third merge, as in tiktoken and SentencePiece.
  void merge_all_pairs(const std::function<int32_t(int32_t id)>& rank_of);

  const StringMap<int32_t>& vocabulary() const { return vocabulary_; }
  bool ignores_merges() const { return ignore_merges_; }
  int32_t size() const { return static_cast<int32_t>(vocabulary_.size()); }
  std::optional<int32_t> find(std::string_view token) const;
  TokenBytes bytes(const TokenDecoder& decode) const;

  // Appends to `ids`, in n log n time.
  void encode(std::string_view word, std::vector<int32_t>& ids) const;

  struct Step {
    int32_t rank;
    int32_t left;
    int32_t right;
    int32_t id;
  };
  struct Trace {
    std::vector<Step> steps;              // These are in the order of their ranks.
    std::vector<int32_t> unreached;       // No merges lead to these tokens.
    std::vector<int32_t> unmerged_pairs;  // Of those, these stay as two parts.
  };
  // Wherever a token forms, it does so as it would alone. So only the last merge of each token's own spelling ever
  // applies, and the others, which are over half of Llama 3's, can be left out.
  Trace trace_merges() const;

 private:
  struct Merge {
    int32_t rank;
    int32_t id;
  };

  void find_byte_tokens();
  void read_merges(const Field& merges);
  const Merge* find_merge(int32_t left, int32_t right) const;
  std::vector<int32_t> spell(std::string_view word) const;
  bool spell_as_bytes(std::string_view character, std::vector<int32_t>& ids) const;
  int32_t unknown_id() const;
  Step merge(std::vector<int32_t>& ids) const;  // It returns the last merge.

  StringMap<int32_t> vocabulary_;
  std::unordered_map<uint64_t, Merge> merges_;        // The key packs the pair's ids.
  std::array<std::optional<int32_t>, 256> byte_ids_;  // These are <0x00> to <0xFF>, with byte_fallback.
  std::optional<std::string> unknown_token_;          // Without one, unknown characters are left out.
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;  // A word that is in the vocabulary is one token.
  std::string file_;
};

int32_t read_token_id(const Field& id);

}  // namespace tare
