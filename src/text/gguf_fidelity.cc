#include "text/gguf_fidelity.h"

#include <fmt/format.h>

#include <array>
#include <random>

#include "base/error.h"
#include "base/strings.h"
#include "text/bpe.h"
#include "text/gguf_tokenizer.h"
#include "text/unicode.h"
#include "text/windows.h"

namespace tare {
namespace {

using Probes = std::vector<std::string>;

// Each kind of character that a pattern tells apart, next to each other kind.
Probes mixed_probes() {
  constexpr auto kFragments = std::to_array<std::string_view>(
      {" ", " ", "  ",   "\n", "\n\n", "\r", "\t", "\u00A0", "\u3000", "the", "The", "HTTP", "a",  "é",       "É",
       "я", "Я", "中文", "か", "한",   "क",  "ि",  "ก",      "'s",     "'LL", "'",   "7",    "20", "1234567", "²",
       "٤", ".", ",",    "/",  "(",    "-",  "_",  "$",      "`",      "~",   "。",  "“",    "€",  "😀"});
  std::minstd_rand random;
  Probes probes(1000);
  for (std::string& probe : probes) {
    for (int count = 0; count < 8; ++count) probe += kFragments[random() % kFragments.size()];
  }
  probes.push_back(std::string(600, ' ') + std::string(600, '\n') + std::string(600, '1') + std::string(600, 'a'));
  // A pattern may single out any script. The surrogates start at U+D800.
  for (int32_t point = '!'; point < 0xD800; point += point < 0x80 ? 1 : 61) {
    std::string character;
    append_character(character, point);
    probes.push_back(fmt::format("a{0}{0} {0}1{0}.", character));
  }
  return probes;
}

// These are paragraphs of prose and code in several languages. None starts with a space, and all are in NFKC.
Probes ordinary_probes() {
  constexpr size_t kBytes = 500;
  Probes probes(1);
  for (const std::string_view line : split(builtin_text(BuiltinText::kEvaluation), '\n')) {
    if (probes.back().size() > kBytes && leading_space(line) == 0 && !line.empty()) probes.emplace_back();
    probes.back() += normal_form(line, "NFKC") + '\n';
  }
  probes.emplace_back("Two  spaces,\ttabs \r\n and 1234567 😀 at the END  ");
  return probes;
}

std::vector<std::string> words_of(const PreTokenizer& cutter, std::string_view text) {
  std::vector<std::string> words;
  cutter.split({text, true}, [&](Piece word) { words.emplace_back(word.text); });
  return words;
}

// Returns the text around the first token that differs, in backticks.
std::optional<std::string> first_difference(const TokenizerParts& source, const TokenizerParts& other,
                                            const Probes& probes) {
  for (const std::string& probe : probes) {
    const std::vector<int32_t> ids = source.encode(probe);
    const std::vector<int32_t> others = other.encode(probe);
    if (ids == others) continue;
    const int64_t at = std::ranges::mismatch(ids, others).in1 - ids.begin();
    const auto around =
        std::span(ids.begin() + std::max<int64_t>(at - 1, 0), ids.begin() + std::min(at + 4, std::ssize(ids)));
    const std::string text = probe.size() < 40 ? probe : Detokenizer(source.vocabulary_bytes()).text(around);
    return fmt::format("`{}`", printable(text, 80));
  }
  return std::nullopt;
}

void warn_of(const std::string& what, const std::optional<std::string>& example, std::vector<std::string>& warnings) {
  if (example)
    warnings.push_back(fmt::format("llama.cpp tokenizes {} differently from the source, as in {}", what, *example));
}

Probes added_token_probes(const TokenizerParts& source, size_t rows) {
  Probes probes;
  for (const ListedToken& token : source.added) {
    if (static_cast<size_t>(token.id) < rows && !token.text.starts_with("▁")) {
      probes.push_back(fmt::format("a {0} b{0}c", token.text));
    }
  }
  return probes;
}

}  // namespace

void refuse_gguf_tokenizer(const Tokenizer& source, const std::string& reason) {
  throw Error({.file = source.file(),
               .cause = "llama.cpp cannot tokenize as this tokenizer does: " + reason,
               .remedy = "choose a layout other than GGUF, whose engines read the tokenizer's own files"});
}

bool is_byte_level(const TokenizerParts& parts) {
  const std::vector<std::string> words = words_of(parts.pre_tokenizer, "é");
  return parts.bpe && !words.empty() && words.back().ends_with(byte_level_spelling("é"));
}

bool is_one_word(const TokenizerParts& parts, std::string_view bytes) {
  return !bytes.empty() && is_utf8(bytes) && words_of(parts.pre_tokenizer, bytes).size() == 1;
}

const SplitStyle& choose_split_style(const Tokenizer& source, std::vector<std::string>& warnings) {
  const TokenizerParts& parts = source.parts();
  std::vector<const SplitStyle*> styles = mapped(split_styles(), [](const SplitStyle& style) { return &style; });
  std::ranges::stable_partition(
      styles, [&](const SplitStyle* style) { return style->ignore_merges == parts.bpe->ignores_merges(); });
  const Probes mixed = mixed_probes();
  for (const SplitStyle* style : styles) {
    const PreTokenizer cutter = byte_level_words(style->patterns, source.file());
    const auto cuts_alike = [&](const auto& text) {
      return words_of(cutter, text) == words_of(parts.pre_tokenizer, text);
    };
    if (std::ranges::all_of(mixed, cuts_alike)) return *style;
  }

  // Other cuts do no harm where no merge would cross them.
  const Probes ordinary = ordinary_probes();
  TokenizerParts other = parts;
  const SplitStyle* best = nullptr;
  std::optional<std::string> example;
  for (const SplitStyle* style : styles) {
    other.pre_tokenizer = byte_level_words(style->patterns, source.file());
    const auto is_alike = [&](const std::string& text) { return other.encode(text) == parts.encode(text); };
    if (!std::ranges::all_of(ordinary, is_alike)) continue;
    if (std::ranges::all_of(mixed, is_alike)) return *style;
    if (best != nullptr) continue;
    best = style;
    example = first_difference(parts, other, mixed);
  }
  if (best == nullptr)
    refuse_gguf_tokenizer(source, "none of its built-in pre-tokenizers cuts text into the same words");
  warn_of("some unusual text", example, warnings);
  return *best;
}

void compare_with_gguf(const Tokenizer& source, const Field& keys, std::vector<std::string>& warnings) {
  const TokenizerParts& parts = source.parts();
  TokenizerParts engine = read_gguf_tokenizer(keys);
  const Probes ordinary = ordinary_probes();
  if (const SplitStyle* style = find_split_style(vocabulary_key(keys, "pre").string_or(""))) {
    // What follows judges the rest, apart from llama.cpp's patterns and its choice of ignore_merges.
    TokenizerParts cut = parts;
    cut.pre_tokenizer = engine.pre_tokenizer;
    if (!style->approximation.empty()) {
      const Probes scripts{"नौका देर से है", "เรือมาสายนิดหน่อย", "iPhone, JavaScript, нетДа", "cd ~/a  12"};
      warn_of("some words", first_difference(parts, cut, scripts), warnings);
    }
    engine.pre_tokenizer = parts.pre_tokenizer;
    if (style->ignore_merges != parts.bpe->ignores_merges()) engine.model = parts.model;
  }
  if (const auto example = first_difference(parts, engine, ordinary)) {
    refuse_gguf_tokenizer(source, "it would give other tokens for " + *example);
  }
  warn_of("compatibility characters", first_difference(parts, engine, {"ﬁne ｆｕｌｌ"}), warnings);
  const Probes added = added_token_probes(parts, vocabulary_key(keys, "tokens").json().size());
  warn_of("the text beside added tokens", first_difference(parts, engine, added), warnings);
}

}  // namespace tare
