#include "text/tokenizer_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <tuple>

#include "base/error.h"
#include "base/lists.h"
#include "text/bpe.h"
#include "text/string_map.h"
#include "text/unsupported.h"

namespace tare {
namespace {

Field read_if_there(const Path& path) { return path_exists(path) ? Field::read(path) : Field(JsonObject(), path); }

std::string class_of_model(const Field& model) {
  if (model["tokenizer_class"].present()) return model["tokenizer_class"].string();
  const std::string type = model["model_type"].string_or("");
  if (type.starts_with("qwen2") || type.starts_with("qwen3")) return "Qwen2Tokenizer";
  constexpr std::array kLikeGpt2{"gpt2", "gpt_bigcode", "gptj", "opt", "starcoder2"};
  return contains(kLikeGpt2, type) ? "GPT2Tokenizer" : "";
}

// A special token is a string, or an object with flags.
bool has_flags(const Field& token) { return token.json().is_object(); }
std::string spelling_of(const Field& token) {
  return checked_spelling(token, has_flags(token) ? token["content"].string() : token.string());
}

int32_t id_in_key(const std::string& key, const Field& token) {
  int32_t id = -1;
  const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
  if (id < 0 || end != key.data() + key.size()) token.fail("its key is no token id", "get the file again");
  return id;
}

}  // namespace

TokenizerConfig::TokenizerConfig(const Path& model_folder)
    : config_(read_if_there(model_folder / "tokenizer_config.json")),
      special_tokens_(read_if_there(model_folder / "special_tokens_map.json")),
      added_tokens_(read_if_there(model_folder / "added_tokens.json")),
      class_(config_["tokenizer_class"].string_or("")) {
  if (class_.empty()) class_ = class_of_model(read_if_there(model_folder / "config.json"));
  if (class_.ends_with("Fast")) class_.erase(class_.rfind("Fast"));
}

void TokenizerConfig::refuse_class(const Path& vocabulary, std::string_view unknown) const {
  const std::string which = class_.empty() ? "without a tokenizer_class in tokenizer_config.json"
                                           : fmt::format("for the tokenizer_class {}", printable(class_, 80));
  throw Error({.file = vocabulary,
               .cause = fmt::format("there is no tokenizer.json, and tare cannot tell {} {}", unknown, which),
               .remedy = fmt::format("copy the model's tokenizer.json there, or {}", kTokenizeYourself)});
}

// Later sources override earlier ones.
void TokenizerConfig::complete(TokenizerParts& parts, const ClassDefaults& defaults, const Finder& find) const {
  StringMap<AddedToken> tokens;
  for (const auto& [spelling, id] : added_tokens_.members()) {
    tokens[checked_spelling(id, spelling)] = {.id = read_token_id(id)};
  }
  const auto id_of = [&](const std::string& spelling) {
    return tokens.contains(spelling) ? tokens[spelling].id : find(spelling);
  };
  for (const std::string& spelling : defaults.special_tokens) {
    if (const auto id = id_of(spelling)) tokens[spelling] = {.id = *id, .special = true};
  }
  std::vector<Field> named;
  if (const Field more = special("additional_special_tokens"); more.present()) named = more.items();
  for (const char* key : {"unk_token", "pad_token", "eos_token", "bos_token"}) named.push_back(special(key));
  for (const Field& token : named) {
    const auto id = token.present() ? id_of(spelling_of(token)) : std::nullopt;
    if (!id) continue;
    (tokens[spelling_of(token)] = has_flags(token) ? read_added_token(token, *id) : AddedToken{.id = *id}).special =
        true;
  }
  if (const Field listed = config_["added_tokens_decoder"]; listed.present()) {
    for (const auto& [key, token] : listed.members()) {
      tokens[spelling_of(token)] = read_added_token(token, id_in_key(key, token));
    }
  }
  for (const auto& [spelling, token] : tokens) {
    parts.raw_tokens.add(spelling, token);
    parts.added_text[token.id] = token.special ? "" : spelling;
    parts.list_added(spelling, token);
  }
  std::ranges::sort(parts.added, {}, [](const ListedToken& token) { return std::tie(token.id, token.text); });
  if (const Field eos = special("eos_token"); eos.present() && config_["add_eos_token"].boolean_or(false)) {
    parts.eos = id_of(spelling_of(eos));
  }

  if (!config_["add_bos_token"].boolean_or(defaults.add_bos_token)) return;
  const Field bos = special("bos_token");
  parts.bos = id_of(bos.present() ? spelling_of(bos) : defaults.bos_token);
  if (!parts.bos && bos.present()) {
    bos.fail(fmt::format("`{}` is to start each sequence, but has no id", printable(spelling_of(bos), 80)),
             "take all of the tokenizer's files from one revision of the model");
  }
}

std::string checked_spelling(const Field& token, const std::string& spelling) {
  constexpr size_t kLongest = 1024;
  if (spelling.size() > kLongest) {
    refuse_unsupported(token, fmt::format("an added token of more than {} bytes", kLongest));
  }
  return spelling;
}

AddedToken read_added_token(const Field& token, int32_t id) {
  return {.id = id,
          .lstrip = token["lstrip"].boolean_or(false),
          .rstrip = token["rstrip"].boolean_or(false),
          .single_word = token["single_word"].boolean_or(false),
          .special = token["special"].boolean_or(false)};
}

}  // namespace tare
