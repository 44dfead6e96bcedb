// Byte-level vocabularies without a tokenizer.json: tiktoken's ranks, and vocab.json with merges.txt. Neither says how
// text is cut into words. That is in the tokenizer's Python class, so it is restated here for each known class.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "io/text_file.h"
#include "text/bpe.h"
#include "text/split_patterns.h"
#include "text/tokenizer_config.h"
#include "text/tokenizer_parts.h"

namespace tare {
namespace {

constexpr std::string_view kBase64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr size_t kLongestToken = 1024;
constexpr int32_t kLlama3Ranks = 128'000;
constexpr int32_t kLlama4Ranks = 200'000;

struct Style {
  SplitPatterns patterns;
  bool nfc = false;
  ClassDefaults defaults;
};

const SplitPatterns& patterns_of(std::string_view style) { return find_split_style(style)->patterns; }

Style qwen_style() { return {patterns_of("qwen2"), true, {.special_tokens = {"<|endoftext|>"}}}; }

// The class's special tokens take the ids after the ranks.
Style style_of_ranks(const Path& file, const TokenizerConfig& config, int32_t ranks) {
  const std::string& name = config.tokenizer_class();
  if (name == "TikTokenTokenizer") return {patterns_of("kimi-k2")};
  if (name == "QWenTokenizer" || file.filename() == "qwen.tiktoken") {
    constexpr int kExtraTokens = 205;
    Style style = qwen_style();
    std::vector<std::string>& tokens = style.defaults.special_tokens;
    append(tokens, {"<|im_start|>", "<|im_end|>"});
    for (int extra = 0; extra < kExtraTokens; ++extra) tokens.push_back(fmt::format("<|extra_{}|>", extra));
    return style;
  }
  // Llama 3 and 4 have no class of their own, so only the number of ranks tells them.
  if (name.empty() || name == "PreTrainedTokenizer" || name == "TokenizersBackend" || name == "LlamaTokenizer") {
    const ClassDefaults llama{{"<|begin_of_text|>", "<|end_of_text|>"}, "<|begin_of_text|>", true};
    if (ranks == kLlama3Ranks) return {patterns_of("llama3"), false, llama};
    if (ranks == kLlama4Ranks) return {patterns_of("llama4"), false, llama};
  }
  config.refuse_class(file, fmt::format("the split pattern of these {} tiktoken ranks", ranks));
}

TokenizerParts assemble(Bpe model, const Style& style, bool add_prefix_space, const Path& file) {
  const auto shared = std::make_shared<const Bpe>(std::move(model));
  TokenizerParts parts{.normalizer = style.nfc ? Normalizer(Field(JsonObject{{"type", "NFC"}}, file)) : Normalizer(),
                       .pre_tokenizer = byte_level_words(style.patterns, file, add_prefix_space),
                       .vocabulary_bytes = [shared] { return shared->bytes(decode_byte_level); }};
  parts.set_bpe(shared);
  return parts;
}

struct RankLine {
  std::string bytes;
  int32_t rank = -1;
};

std::optional<RankLine> parse_rank_line(std::string_view line) {
  const std::vector<std::string_view> words = split(trim(line), ' ');
  if (words.size() != 2 || words[0].size() % 4 != 0) return std::nullopt;
  RankLine parsed;
  uint32_t bits = 0;
  int held = 0;
  for (const char digit : words[0].substr(0, words[0].find_last_not_of('=') + 1)) {
    const size_t value = kBase64.find(digit);
    if (value == std::string_view::npos) return std::nullopt;
    bits = (bits << 6) | value;
    held += 6;
    if (held < 8) continue;
    held -= 8;
    parsed.bytes += static_cast<char>(bits >> held);
  }
  const std::string_view rank = words[1];
  const auto [end, error] = std::from_chars(rank.data(), rank.data() + rank.size(), parsed.rank);
  const bool is_number = error == std::errc() && end == rank.data() + rank.size();
  return is_number && parsed.rank >= 0 && !parsed.bytes.empty() ? std::optional(parsed) : std::nullopt;
}

[[noreturn]] void refuse_damage(const Path& file, const std::string& place, const std::string& cause) {
  throw Error({.file = file, .place = place, .cause = cause, .remedy = "get the file again"});
}

StringMap<int32_t> parse_ranks(const Path& file) {
  const std::string text = read_text(file, kLargestVocabularyFile);
  StringMap<int32_t> ranks;
  std::unordered_set<int32_t> taken;
  int64_t number = 0;
  const auto refuse = [&](const std::string& cause) { refuse_damage(file, fmt::format("line {}", number), cause); };
  for (const std::string_view line : lines_of(text)) {
    ++number;
    if (trim(line).empty()) continue;
    const std::optional<RankLine> parsed = parse_rank_line(line);
    if (!parsed) refuse(fmt::format("`{}` is not a token in base64 and its rank", printable(line, 60)));
    if (parsed->bytes.size() > kLongestToken) refuse(fmt::format("its token has more than {} bytes", kLongestToken));
    if (!ranks.emplace(byte_level_spelling(parsed->bytes), parsed->rank).second) refuse("its token has a rank already");
    if (!taken.insert(parsed->rank).second) refuse(fmt::format("the rank {} is taken already", parsed->rank));
  }
  for (int byte = 0; byte < 256; ++byte) {
    if (ranks.contains(byte_level_spelling(std::string(1, static_cast<char>(byte))))) continue;
    refuse_damage(file, "", fmt::format("it has no token for the byte 0x{:02X}", byte));
  }
  for (int32_t rank = 0; rank < std::ssize(ranks); ++rank) {
    if (!taken.contains(rank)) refuse_damage(file, "", fmt::format("it has no token of rank {}", rank));
  }
  return ranks;
}

Field read_merge_lines(const Path& file) {
  const std::string text = read_text(file, kLargestVocabularyFile);
  JsonArray lines;
  for (const std::string_view line : lines_of(text)) {
    if (!line.empty()) lines.emplace_back(line);
  }
  if (lines.empty()) refuse_damage(file, "", "it is empty");
  return {std::move(lines), file};
}

}  // namespace

bool starts_like_ranks(std::string_view contents) {
  return parse_rank_line(contents.substr(0, std::min(contents.find('\n'), 2 * kLongestToken))).has_value();
}

TokenizerParts read_ranks(const Path& file) {
  // In tiktoken a token's id is the rank of its merges.
  Bpe model(parse_ranks(file), {.ignore_merges = true});
  model.merge_all_pairs(std::identity());
  const int32_t ranks = model.size();
  const TokenizerConfig config(file.parent_path());
  const Style style = style_of_ranks(file, config, ranks);
  TokenizerParts parts = assemble(std::move(model), style, false, file);
  const std::vector<std::string>& special = style.defaults.special_tokens;
  config.complete(parts, style.defaults, [&](std::string_view token) {
    const auto found = std::ranges::find(special, token);
    return found != special.end() ? std::optional<int32_t>(ranks + (found - special.begin())) : std::nullopt;
  });
  return parts;
}

TokenizerParts read_vocab_and_merges(const Path& model_folder) {
  const Path file = model_folder / "vocab.json";
  const TokenizerConfig config(model_folder);
  const bool is_qwen = config.tokenizer_class() == "Qwen2Tokenizer";
  if (!is_qwen && config.tokenizer_class() != "GPT2Tokenizer") config.refuse_class(file, "the split pattern");
  const Style style = is_qwen ? qwen_style() : Style{.defaults = {{"<|endoftext|>"}, "<|endoftext|>"}};
  const Bpe model(Field::read(file, kLargestVocabularyFile), read_merge_lines(model_folder / "merges.txt"));
  TokenizerParts parts = assemble(model, style, config["add_prefix_space"].boolean_or(false), file);
  config.complete(parts, style.defaults, [&](std::string_view token) { return model.find(token); });
  return parts;
}

}  // namespace tare
