#include "text/tokenizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/sizes.h"
#include "io/gguf_files.h"
#include "io/text_file.h"
#include "text/bpe.h"
#include "text/gguf_tokenizer.h"
#include "text/string_map.h"
#include "text/tokenizer_parts.h"
#include "text/unicode.h"
#include "text/unsupported.h"

namespace tare {
namespace {

// Takes one text through the tokenizer's stages.
class Encoder {
 public:
  explicit Encoder(const TokenizerParts& parts) : parts_(parts) {}

  std::vector<int32_t> encode(std::string_view text) && {
    parts_.raw_tokens.split(
        text, [&](int32_t id) { ids_.push_back(id); },
        [&](std::string_view gap) { add_raw({gap, gap.data() == text.data()}); });
    return std::move(ids_);
  }

 private:
  static constexpr size_t kMostCachedWords = 100'000;
  static constexpr size_t kLongestCachedWord = 128;

  void add_raw(Piece piece) {
    const std::string normal = parts_.normalizer.apply(piece.text);
    const bool starts_text = piece.starts_text && !parts_.normalizer.strips_start_of(piece.text);
    parts_.normalized_tokens.split(
        normal, [&](int32_t id) { ids_.push_back(id); },
        [&](std::string_view gap) {
          parts_.pre_tokenizer.split({gap, starts_text && gap.data() == normal.data()},
                                     [&](Piece word) { add_word(word); });
        });
  }

  void add_word(Piece piece) {
    if (piece.starts_text) return parts_.model(piece, ids_);  // The same word may have other tokens later.
    const std::string_view word = piece.text;
    if (const auto cached = cache_.find(word); cached != cache_.end()) {
      for (size_t at = cached->second.first; at < cached->second.second; ++at) ids_.push_back(ids_[at]);
      return;
    }
    const size_t begin = ids_.size();
    parts_.model(piece, ids_);
    if (word.size() <= kLongestCachedWord && cache_.size() < kMostCachedWords) {
      cache_.emplace(word, std::pair(begin, ids_.size()));
    }
  }

  const TokenizerParts& parts_;
  std::vector<int32_t> ids_;
  StringMap<std::pair<size_t, size_t>> cache_;  // Where in ids_ a word's tokens begin and end.
};

std::optional<Path> find_vocabulary(const Path& folder) {
  for (const char* name : {"tokenizer.json", "tokenizer.model", "tiktoken.model", "qwen.tiktoken"}) {
    if (path_exists(folder / name)) return folder / name;
  }
  if (path_exists(folder / "vocab.json") && path_exists(folder / "merges.txt")) return folder / "vocab.json";
  return std::nullopt;
}

TokenizerParts read_parts(const Path& file) {
  if (file.filename() == "tokenizer.json") return read_tokenizer_json(file.parent_path());
  if (file.filename() == "vocab.json") return read_vocab_and_merges(file.parent_path());
  if (file.filename() != "tokenizer.model") return read_ranks(file);
  const std::string contents = read_file(file, kLargestVocabularyFile);
  refuse_lfs_pointer(file, contents);
  return starts_like_ranks(contents) ? read_ranks(file) : read_sentencepiece(file, contents);
}

[[noreturn]] void refuse_missing_tokenizer(const Path& folder) {
  if (is_file(folder / "vocab.json")) {
    throw Error({.file = folder,
                 .cause = "it has no tokenizer.json, and vocab.json is of no use without merges.txt",
                 .remedy = "copy one of the two there"});
  }
  for (const char* other : {"tekken.json", "spiece.model", "vocab.txt"}) {
    if (!is_file(folder / other)) continue;
    throw Error(
        {.file = folder,
         .cause = fmt::format("it has no tokenizer.json, and reading {} is not supported", other),
         .remedy = "make one with transformers: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)"});
  }
  throw Error({.file = folder,
               .cause = "it has no tokenizer.json",
               .remedy = fmt::format("copy the model's tokenizer.json there, or {}", kTokenizeYourself)});
}

}  // namespace

void TokenizerParts::set_bpe(std::shared_ptr<const Bpe> merges) {
  bpe = std::move(merges);
  model = [shared = bpe](Piece word, std::vector<int32_t>& ids) { shared->encode(word.text, ids); };
}

void TokenizerParts::list_added(const std::string& spelling, const AddedToken& token) {
  added.push_back({spelling, token.id, token.special ? TokenType::kControl : TokenType::kUserDefined});
}

std::vector<int32_t> TokenizerParts::encode(std::string_view text) const { return Encoder(*this).encode(text); }

Tokenizer Tokenizer::load(const Path& model_folder) {
  if (is_gguf(model_folder)) {
    const Field keys = read_gguf(model_folder).keys;
    return {keys.file(), std::make_shared<TokenizerParts>(read_gguf_tokenizer(keys))};
  }
  const std::optional<Path> file = find_vocabulary(model_folder);
  if (!file) refuse_missing_tokenizer(model_folder);
  return {*file, std::make_shared<TokenizerParts>(read_parts(*file))};
}

bool Tokenizer::exists_in(const Path& model_folder) {
  return is_gguf(model_folder) ? has_gguf_tokenizer(read_gguf(model_folder).keys)
                               : find_vocabulary(model_folder).has_value();
}

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  if (!is_utf8(text)) throw Error({.cause = "the text to tokenize is not UTF-8", .remedy = "convert it to UTF-8"});
  return parts_->encode(text);
}

std::vector<int32_t> Tokenizer::encode_first(std::string_view text, int64_t count) const {
  return encode_first(source_of(text), count);
}

// Cutting a text changes the tokens near the cut, and no kind of boundary is safe for every tokenizer. So the cut
// moves twice as far until the wanted tokens stay the same.
std::vector<int32_t> Tokenizer::encode_first(const TextSource& source, int64_t count) const {
  constexpr int64_t kBytesPerToken = 5;  // Typical text has a little fewer.
  constexpr int64_t kMoreThanFits = int64_t{1} << 40;
  constexpr size_t kLongestCharacter = 4;
  std::vector<int32_t> previous;
  for (size_t cut = (64 * kKiB) + (kBytesPerToken * std::min(count, kMoreThanFits));; cut *= 2) {
    // The text runs past each place that its size is compared with, unless it really ends there.
    const std::string_view text = source(((previous.empty() ? 2 : 1) * cut) + kLongestCharacter);
    if (previous.empty() && 2 * cut >= text.size()) cut = text.size();
    while (cut < text.size() && continues_character(text[cut])) ++cut;
    std::vector<int32_t> ids = encode(text.substr(0, cut));
    ids.resize(std::min(count, std::ssize(ids)));
    if (cut >= text.size() || (std::ssize(ids) == count && ids == previous)) return ids;
    previous = std::move(ids);
  }
}

std::optional<int32_t> Tokenizer::bos() const { return parts_->bos; }

Detokenizer Tokenizer::detokenizer() const {
  TokenBytes bytes = parts_->vocabulary_bytes();
  for (const auto& [id, text] : parts_->added_text) bytes[id] = text;
  return Detokenizer(std::move(bytes));
}

}  // namespace tare
