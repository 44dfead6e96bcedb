// The stages that a tokenizer is made of, and the readers of each kind of vocabulary file.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/file.h"
#include "base/sizes.h"
#include "io/field.h"
#include "text/added_tokens.h"
#include "text/detokenizer.h"
#include "text/regex.h"

namespace tare {

// tokenizer.json's `normalizer`: rewrites text before it is cut into words.
class Normalizer {
 public:
  Normalizer() = default;
  explicit Normalizer(const Field& normalizer);

  std::string apply(std::string_view text) const;
  // Whether the result has lost the text's first character.
  bool strips_start_of(std::string_view text) const;

 private:
  std::vector<std::function<std::string(std::string_view)>> steps_;
  bool strips_left_ = false;
  std::string file_;
};

struct Piece {
  std::string_view text;  // It is never empty.
  bool starts_text;       // Nothing, not even an added token, comes before it.
};

// tokenizer.json's `pre_tokenizer`: cuts text into the words that merges stay within.
class PreTokenizer {
 public:
  // A piece lasts only for the call that is given it.
  using Sink = std::function<void(Piece)>;
  using Step = std::function<void(Piece, const Sink&)>;

  PreTokenizer() = default;
  explicit PreTokenizer(const Field& pre_tokenizer);

  void split(Piece piece, const Sink& sink) const { split_from(0, piece, sink); }

 private:
  void split_from(size_t step, Piece piece, const Sink& sink) const;

  std::vector<Step> steps_;
};

// Maps each byte to the one character that a byte-level vocabulary has for it.
std::string byte_level_spelling(std::string_view bytes);

// Returns the steps of a normalizer, pre-tokenizer or post-processor in order. Null has none, and a Sequence has those
// listed under `list_key`, however deeply they nest.
std::vector<Field> flatten_steps(const Field& stage, std::string_view list_key);

// Compiles a pattern of tokenizer.json: {"String": text} or {"Regex": text}. The second is written for Oniguruma, and
// is rewritten where PCRE2 would read it differently. What cannot be rewritten is refused.
Regex read_pattern(const Field& pattern);

// SentencePiece and GGUF number the types alike.
enum class TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

struct ListedToken {
  std::string text;
  int32_t id = 0;
  TokenType type = TokenType::kNormal;
  double score = 0;
};

class Bpe;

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

  // These serve to write the tokenizer in another format. A SentencePiece model has `pieces`, and any other has `bpe`.
  std::shared_ptr<const Bpe> bpe;
  std::function<std::vector<ListedToken>()> pieces;
  std::vector<ListedToken> added;
  std::optional<int32_t> eos;  // The source puts this after each sequence, though tare does not.

  void set_bpe(std::shared_ptr<const Bpe> merges);  // It also sets `model`.
  void list_added(const std::string& spelling, const AddedToken& token);
  std::vector<int32_t> encode(std::string_view text) const;  // The text must be UTF-8.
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
