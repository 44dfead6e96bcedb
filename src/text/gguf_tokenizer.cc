#include "text/gguf_tokenizer.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <memory>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "text/bpe.h"
#include "text/split_patterns.h"
#include "text/unicode.h"
#include "text/unsupported.h"

namespace tare {
namespace {

constexpr size_t kLongestGgufToken = 1024;

// llama.cpp makes control tokens of these, whatever their type, and ends generation at them.
constexpr std::string_view kEndSpellings =
    "<|endoftext|> <|end_of_text|> </s> <eos> [EOS] <｜end▁of▁sentence｜> <|im_end|> <|eot_id|> <|eom_id|> <|end|> "
    "<EOT> _<EOT> [EOT] <end_of_turn> <end_of_utterance> <turn|> <|tool_response> <|return|> <|call|> <|calls|> "
    "<|flush|>";

// It also ends at the tokens in these roles of fill-in-the-middle. Without a key, it goes by their spelling.
constexpr auto kInfillEnds = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"fim_pad", "<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]"},
    {"fim_rep", "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>"},
    {"fim_sep", "<|file_sep|>"},
});

// It shows these in generated text, since they frame gpt-oss's channels.
constexpr std::string_view kShownSpellings = "<|start|> <|channel|> <|constrain|> <|message|>";

// Returns a list's items, without the cost of a Field for each.
const JsonArray& checked_list(const Field& list, bool (Json::*has_type)() const noexcept, std::string_view type,
                              size_t at_least = 0) {
  if (!list.json().is_array()) list.fail_type("a list");
  const auto& items = list.json().get_ref<const JsonArray&>();
  if (!std::ranges::all_of(items, has_type)) list.fail_type(fmt::format("a list of {}", type));
  if (items.size() < at_least) {
    list.fail(fmt::format("it has {} values for {} tokens", items.size(), at_least), "get the file again");
  }
  return items;
}

const JsonArray& token_list(const Field& keys) {
  return checked_list(vocabulary_key(keys, "tokens"), &Json::is_string, "strings");
}

// Like llama.cpp, this passes over an id beyond the vocabulary, and has defaults for each model.
std::optional<int32_t> id_in_role(const Field& keys, std::string_view role) {
  const std::string model = vocabulary_key(keys, "model").string();
  int64_t fallback = -1;
  if (role == "bos" || role == "eos") {
    if (model == "gpt2") fallback = 11;
    if (model == "llama") fallback = role == "bos" ? 1 : 2;
  }
  for (const int64_t id : {vocabulary_key(keys, fmt::format("{}_token_id", role)).integer_or(-1), fallback}) {
    if (id >= 0 && id < std::ssize(vocabulary_key(keys, "tokens").json())) return static_cast<int32_t>(id);
  }
  return std::nullopt;
}

// The tokens with the types that llama.cpp gives them on loading.
struct GgufTokens {
  explicit GgufTokens(const Field& keys) {
    read_texts(keys);
    if (const Field listed = vocabulary_key(keys, "token_type"); listed.present()) {
      const JsonArray& values = checked_list(listed, &Json::is_number_integer, "integers", types.size());
      for (size_t id = 0; id < types.size(); ++id) {
        const auto value = values[id].get<int64_t>();
        types[id] = value >= 1 && value <= 6 ? static_cast<TokenType>(value) : TokenType::kUnused;
      }
    }
    find_ends(keys);
  }

  void read_texts(const Field& keys) {
    const Field listed = vocabulary_key(keys, "tokens");
    int64_t bytes = 0;
    for (const Json& token : token_list(keys)) {
      const auto id = static_cast<int32_t>(types.size());
      const auto& text = token.get_ref<const std::string&>();
      const auto refuse = [&](const std::string& cause) {
        listed.fail(fmt::format("token {}, `{}`, {}", id, printable(text, 80), cause), std::string(kTokenizeYourself));
      };
      if (text.size() > kLongestGgufToken) refuse(fmt::format("has more than {} bytes", kLongestGgufToken));
      bytes += std::ssize(text);
      if (bytes > kLargestVocabularyFile) refuse(fmt::format("ends past {} MiB", kLargestVocabularyFile / kMiB));
      if (!is_utf8(text)) refuse("is not UTF-8");
      if (!text.empty() && !ids.emplace(text, id).second) refuse("is listed twice");
      types.push_back(TokenType::kNormal);
    }
  }

  std::vector<int32_t> spelled(std::string_view spellings) const {
    std::vector<int32_t> found;
    for (const std::string_view spelling : split(spellings, ' ')) {
      if (const auto token = ids.find(spelling); token != ids.end()) found.push_back(token->second);
    }
    return found;
  }

  void retype(std::string_view spellings, TokenType type) {
    for (const int32_t id : spelled(spellings)) {
      types[id] = type;
      if (type == TokenType::kControl) ends.insert(id);
    }
  }

  void find_ends(const Field& keys) {
    retype(kEndSpellings, TokenType::kControl);
    retype(kShownSpellings, TokenType::kUserDefined);
    for (const auto& [role, spellings] : kInfillEnds) {
      if (!id_in_role(keys, role)) retype(spellings, TokenType::kControl);
    }
    for (const char* role : {"eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"}) {
      if (const auto id = id_in_role(keys, role)) ends.insert(*id);
    }
    const auto spare = [&](std::string_view spelling, TokenType type) {
      retype(spelling, type);
      for (const int32_t id : spelled(spelling)) ends.erase(id);
    };
    // In gpt-oss, <|end|> only closes one message of an answer. In Gemma 4, </s> is a tag of HTML.
    if (!spelled("<|return|> <|flush|>").empty() && !spelled("<|call|> <|calls|>").empty()) {
      spare("<|end|>", TokenType::kUserDefined);
    }
    if (ids.contains("<|tool_response>")) spare("</s>", TokenType::kNormal);
  }

  StringMap<int32_t> ids;
  std::vector<TokenType> types;
  std::set<int32_t> ends;
};

std::shared_ptr<const Bpe> read_merged(const Field& keys, StringMap<int32_t> ids, const Bpe::Options& options) {
  auto model = std::make_shared<Bpe>(std::move(ids), options);
  const Field merges = vocabulary_key(keys, "merges");
  int32_t rank = 0;
  for (const Json& merge : checked_list(merges, &Json::is_string, "strings")) {
    const std::string_view pair = merge.get_ref<const std::string&>();
    const size_t space = pair.find(' ', 1);
    if (space == std::string_view::npos || !model->add_merge(pair.substr(0, space), pair.substr(space + 1), rank++)) {
      merges.fail(fmt::format("`{}` does not join two tokens into a third", printable(pair, 80)), "get the file again");
    }
  }
  return model;
}

// SentencePiece's BPE joins the two neighbours that spell the token with the highest score.
std::shared_ptr<const Bpe> read_scored(const Field& keys, const GgufTokens& tokens) {
  std::vector<double> costs(tokens.types.size());
  if (const Field scores = vocabulary_key(keys, "scores"); scores.present()) {
    const JsonArray& values = checked_list(scores, &Json::is_number, "numbers", costs.size());
    for (size_t id = 0; id < costs.size(); ++id) costs[id] = -values[id].get<double>();
    if (std::ranges::any_of(costs, [](double cost) { return std::isnan(cost); })) {
      scores.fail("it holds a NaN", "get the file again");
    }
  }
  std::vector<double> sorted = costs;
  std::ranges::sort(sorted);
  auto model = std::make_shared<Bpe>(tokens.ids, Bpe::Options{.byte_fallback = true});
  model->merge_all_pairs([&](int32_t id) { return std::ranges::lower_bound(sorted, costs[id]) - sorted.begin(); });
  return model;
}

Normalizer marking_spaces(const Field& keys, bool add_prefix) {
  JsonArray steps;
  if (add_prefix) steps.emplace_back(JsonObject{{"type", "Prepend"}, {"prepend", " "}});
  steps.emplace_back(JsonObject{{"type", "Replace"}, {"pattern", JsonObject{{"String", " "}}}, {"content", "▁"}});
  return Normalizer(Field(JsonObject{{"type", "Sequence"}, {"normalizers", steps}}, keys.file()));
}

// Sets the stages from the normalizer to the model, and returns whether BOS is added.
bool read_stages(const Field& keys, const GgufTokens& tokens, TokenizerParts& parts) {
  const Field model = vocabulary_key(keys, "model");
  const Field add_bos = vocabulary_key(keys, "add_bos_token");
  if (model.string() == "llama") {
    parts.normalizer = marking_spaces(keys, vocabulary_key(keys, "add_space_prefix").boolean_or(true));
    parts.set_bpe(read_scored(keys, tokens));
    return add_bos.boolean_or(true);
  }
  if (model.string() == "gemma4") {
    parts.normalizer = marking_spaces(keys, false);
    const JsonObject lines{{"type", "Split"}, {"pattern", JsonObject{{"Regex", R"(\n+)"}}}};
    parts.pre_tokenizer = PreTokenizer(Field(lines, keys.file()));
    parts.set_bpe(read_merged(keys, tokens.ids, {.byte_fallback = true}));
    parts.model = [bpe = parts.bpe](Piece word, std::vector<int32_t>& ids) {
      if (const auto id = word.text.starts_with('\n') ? bpe->find(word.text) : std::nullopt) return ids.push_back(*id);
      bpe->encode(word.text, ids);
    };
    return true;
  }
  if (model.string() != "gpt2") {
    refuse_unsupported(model, fmt::format("the tokenizer model `{}`", printable(model.string(), 80)));
  }
  const Field pre = vocabulary_key(keys, "pre");
  const SplitStyle* style = find_split_style(pre.string_or("").empty() ? "default" : pre.string());
  if (style == nullptr) refuse_unsupported(pre, fmt::format("the pre-tokenizer `{}`", printable(pre.string(), 80)));
  parts.pre_tokenizer = byte_level_words(style->in_llama_cpp(), keys.file());
  parts.set_bpe(read_merged(keys, tokens.ids, {.ignore_merges = style->ignore_merges}));
  return add_bos.boolean_or(style->ignore_merges);
}

}  // namespace

Field vocabulary_key(const Field& keys, std::string_view name) { return keys[fmt::format("tokenizer.ggml.{}", name)]; }

bool has_gguf_tokenizer(const Field& keys) {
  const std::string model = vocabulary_key(keys, "model").string_or("none");
  return model != "none" && model != "no_vocab";
}

TokenizerParts read_gguf_tokenizer(const Field& keys) {
  if (!has_gguf_tokenizer(keys)) {
    throw Error({.file = keys.file(), .cause = "it has no tokenizer", .remedy = std::string(kTokenizeYourself)});
  }
  const auto tokens = std::make_shared<const GgufTokens>(keys);
  TokenizerParts parts;
  if (read_stages(keys, *tokens, parts)) parts.bos = id_in_role(keys, "bos");

  const bool is_phi3 = find_phi3(keys["general.name"].string_or("")).has_value();
  const std::vector<int32_t> unstripped = tokens->spelled("<unk> <s> <|endoftext|>");
  for (const auto& [text, id] : tokens->ids) {
    const TokenType type = tokens->types[id];
    if (type == TokenType::kNormal || type == TokenType::kByte || type == TokenType::kUnused) continue;
    parts.raw_tokens.add(text, {.id = id, .rstrip = is_phi3 && !contains(unstripped, id)});
    if (type == TokenType::kUserDefined) parts.added_text[id] = text;
  }
  parts.vocabulary_bytes = [tokens, byte_level = vocabulary_key(keys, "model").string() == "gpt2"] {
    TokenBytes bytes;
    for (const auto& [text, id] : tokens->ids) {
      if (tokens->types[id] != TokenType::kNormal && tokens->types[id] != TokenType::kByte) continue;
      bytes.emplace(id, byte_level ? decode_byte_level(text) : decode_sentencepiece(text));
    }
    return bytes;
  };
  return parts;
}

std::vector<int32_t> gguf_stop_tokens(const Field& keys) {
  return has_gguf_tokenizer(keys) ? mapped(GgufTokens(keys).ends) : std::vector<int32_t>();
}

std::optional<size_t> find_phi3(std::string_view name) {
  const std::string lower = lower_case(name);
  const size_t at = std::min(lower.find("phi-3"), lower.find("phi3"));
  return at != std::string::npos ? std::optional(at) : std::nullopt;
}

std::optional<std::string> gguf_special_token(const Field& keys, std::string_view role) {
  const auto id = has_gguf_tokenizer(keys) ? id_in_role(keys, role) : std::nullopt;
  return id ? std::optional(token_list(keys)[*id].get<std::string>()) : std::nullopt;
}

}  // namespace tare
