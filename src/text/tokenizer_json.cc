#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/lists.h"
#include "text/bpe.h"
#include "text/tokenizer_config.h"
#include "text/tokenizer_parts.h"
#include "text/unsupported.h"

namespace tare {
namespace {

constexpr int64_t kLargestFile = 128 * kMiB;

// Returns the tokens in the order of their ids.
std::vector<Field> tokens_in_config(const Path& path) {
  if (!path_exists(path)) return {};
  const Field listed = Field::read(path)["added_tokens_decoder"];
  if (!listed.present()) return {};
  std::vector<std::pair<std::string, Field>> members = listed.members();
  std::ranges::stable_sort(
      members, {}, [](const auto& member) { return std::pair(member.first.size(), std::string_view(member.first)); });
  return mapped(members, [](const auto& member) { return member.second; });
}

// The tokenizers library ignores the ids written beside added tokens. It takes the vocabulary's, or the next free one.
void add_tokens(const std::vector<Field>& tokens, const Bpe& model, TokenizerParts& parts) {
  StringMap<std::pair<int32_t, Field>> latest;
  int32_t next_id = model.size();
  for (const Field& token : tokens) {
    const std::string content = checked_spelling(token, token["content"].string());
    if (content.empty()) continue;
    const auto known = latest.find(content);
    const int32_t id = known != latest.end() ? known->second.first : model.find(content).value_or(next_id);
    next_id = std::max(next_id, id + 1);
    latest.insert_or_assign(content, std::pair(id, token));
  }
  for (const Field& listed : tokens) {
    const auto found = latest.find(listed["content"].string());
    if (found == latest.end()) continue;
    const auto& [id, token] = found->second;
    const AddedToken added = read_added_token(token, id);
    const bool normalized = token["normalized"].boolean_or(!added.special);
    const std::string spelling = normalized ? parts.normalizer.apply(found->first) : found->first;
    (normalized ? parts.normalized_tokens : parts.raw_tokens).add(spelling, added);
    parts.added_text[id] = added.special ? "" : spelling;
    parts.list_added(found->first, added);
  }
}

// Returns the ids that a post-processor step puts before a single sequence.
std::vector<Field> leading_ids(const Field& step) {
  const std::string type = step["type"].string();
  if (type == "ByteLevel") return {};
  if (type == "RobertaProcessing" || type == "BertProcessing") {
    const std::vector<Field> token_and_id = step["cls"].items();
    if (token_and_id.size() != 2) step["cls"].fail_type("a token and its id");
    return {token_and_id[1]};
  }
  if (type != "TemplateProcessing") refuse_unsupported(step, fmt::format("the post-processor {}", printable(type, 80)));
  std::vector<Field> ids;
  for (const Field& item : step["single"].items()) {
    if (item["Sequence"].present() || ids.size() > 1) break;
    append(ids, step["special_tokens"][item["SpecialToken"]["id"].string()]["ids"].items());
  }
  return ids;
}

// Only the post-processor counts: beside a tokenizer.json, transformers 5 ignores the config's add_bos_token.
std::optional<int32_t> read_bos(const Field& post_processor) {
  std::optional<int32_t> bos;
  for (const Field& step : flatten_steps(post_processor, "processors")) {
    for (const Field& id : leading_ids(step)) {
      if (bos) refuse_unsupported(post_processor, "more than one token at the start of a sequence");
      bos = read_token_id(id);
    }
  }
  return bos;
}

std::optional<int32_t> read_eos(const Field& post_processor) {
  for (const Field& step : flatten_steps(post_processor, "processors")) {
    if (step["type"].string() != "TemplateProcessing" || step["single"].items().empty()) continue;
    const Field last = step["single"].items().back()["SpecialToken"];
    if (!last.present()) continue;
    const std::vector<Field> ids = step["special_tokens"][last["id"].string()]["ids"].items();
    if (!ids.empty()) return read_token_id(ids.back());
  }
  return std::nullopt;
}

}  // namespace

std::vector<Field> flatten_steps(const Field& stage, std::string_view list_key) {
  constexpr size_t kMostSteps = 64;
  if (!stage.present()) return {};
  if (stage["type"].string() != "Sequence") return {stage};
  std::vector<Field> steps;
  for (const Field& item : stage[list_key].items()) {
    append(steps, flatten_steps(item, list_key));
    if (steps.size() > kMostSteps) refuse_unsupported(stage, fmt::format("a Sequence of over {} steps", kMostSteps));
  }
  return steps;
}

TokenizerParts read_tokenizer_json(const Path& model_folder) {
  const Field root = Field::read(model_folder / "tokenizer.json", kLargestFile);
  // The model is read first, since an unsupported one explains more than the unsupported normalizer that comes with it.
  const auto model = std::make_shared<const Bpe>(root["model"]);
  TokenizerParts parts{.normalizer = Normalizer(root["normalizer"]),
                       .pre_tokenizer = PreTokenizer(root["pre_tokenizer"]),
                       .bos = read_bos(root["post_processor"]),
                       .eos = read_eos(root["post_processor"])};
  std::vector<Field> tokens;
  if (root["added_tokens"].present()) tokens = root["added_tokens"].items();
  append(tokens, tokens_in_config(model_folder / "tokenizer_config.json"));
  add_tokens(tokens, *model, parts);
  parts.set_bpe(model);
  const bool byte_level = std::ranges::any_of(flatten_steps(root["pre_tokenizer"], "pretokenizers"),
                                              [](const Field& step) { return step["type"].string() == "ByteLevel"; });
  // The decoder is copied, so that the rest of the file can go. Added tokens go through it too.
  parts.vocabulary_bytes = [model, byte_level, added = std::exchange(parts.added_text, {}),
                            decoder = Field(root["decoder"].json(), root.file(), "decoder")] {
    const TokenDecoder decode = read_decoder(decoder, byte_level);
    TokenBytes bytes = model->bytes(decode);
    for (const auto& [id, spelling] : added) bytes[id] = decode(spelling);
    return bytes;
  };
  return parts;
}

}  // namespace tare
