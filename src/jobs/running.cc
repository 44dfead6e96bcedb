#include "jobs/running.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/named.h"
#include "io/model_files.h"
#include "pipeline/options/option_checks.h"

namespace tare {
namespace {

// A cache that the checkpoint has no scales for runs at 1, as in the engines.
const CacheScheme* choose_cache(Checkpoint& checkpoint, const std::string& option) {
  const CacheScheme* cache = option.empty() ? checkpoint.cache() : find_cache_scheme(option);
  if (cache == checkpoint.cache()) return cache;
  checkpoint.weights->clear_cache_rounding();
  if (cache == nullptr) return nullptr;
  if (cache->format.element.integer) {
    refuse_option("--kv-cache", "an INT8 cache needs calibrated scales, which this checkpoint lacks",
                  "quantize it with --kv-cache INT8");
  }
  for (const CacheSpec& spec : checkpoint.inventory.caches) {
    if (cache->format.block > 0 && (!spec.has_scales || spec.head_size % cache->format.block != 0)) {
      refuse_option("--kv-cache", fmt::format("this model's cache does not divide into {}'s blocks", cache->name),
                    "use FP8");
    }
    checkpoint.weights->set_cache_rounding(spec, {{cache->format}, {cache->format}});
  }
  return cache;
}

}  // namespace

void check_decoding(const DecodingOptions& options) {
  const double temperature = options.temperature.value_or(0);
  if (!(temperature >= 0 && temperature <= 100)) {
    refuse_option("--temperature", fmt::format("{} is out of range", temperature), "give a number from 0 to 100");
  }
  if (!(options.top_p >= 0 && options.top_p <= 1)) {
    refuse_option("--top-p", fmt::format("{} is out of range", options.top_p), "give a number above 0 and at most 1");
  }
  require_within("--attention-window", options.attention_window, 1, INT32_MAX);
  find_cache_option(options.kv_cache);
  const bool is_eagle = drafter_of(options) == Drafter::kEagle;
  if (is_eagle && options.draft.empty())
    refuse_option("--speculate eagle", "it needs an EAGLE-3 head", "name one with --draft");
  if (!is_eagle && !options.draft.empty())
    refuse_option("--draft", "only --speculate eagle uses it", "add that, or leave this out");
}

Drafter drafter_of(const DecodingOptions& options) {
  if (options.speculate.empty()) return Drafter::kNone;
  const NamedDrafter* row = find_named(kDrafters, options.speculate);
  if (row == nullptr) refuse_choice("--speculate", options.speculate, lower_case(names_of(kDrafters)));
  return row->drafter;
}

Sampling sampling_of(const DecodingOptions& options, uint64_t seed) {
  const double top_p = options.top_p > 0 ? options.top_p : 1;
  return {options.temperature.value_or(options.top_p > 0 ? 1 : 0), top_p, seed};
}

RunnableModel open_runnable(const ModelRequest& request, const DecodingOptions& options,
                            std::vector<std::string>& warnings) {
  Checkpoint checkpoint = open_checkpoint(locate_model({request.name, request.revision, request.progress, &warnings}));
  if (!options.draft.empty()) locate_model({options.draft, "", request.progress, &warnings});  // For its warning.
  checkpoint.require_head("tare cannot run it on text",
                          "check its weights with `tare verify --against`, and score it in its engine");
  if (checkpoint.model.classifies) {
    warnings.push_back(request.name + " is a classifier: its decoder is run with the tied embedding as its head");
  }
  const std::vector<std::string> unknown = checkpoint.inventory.leftovers(*checkpoint.weights).unknown;
  if (!unknown.empty())
    warnings.push_back(fmt::format("{} has tensors that were not used: {}", request.name, some_of(unknown)));
  if (options.attention_window > 0) {
    checkpoint.model.limit_attention(options.attention_window);
    checkpoint.inventory.state_per_token = checkpoint.model.inventory().state_per_token;
  }
  const CacheScheme* cache = choose_cache(checkpoint, options.kv_cache);
  return {std::move(checkpoint), cache};
}

std::vector<int32_t> end_tokens(const Checkpoint& checkpoint) {
  std::vector<Field> settings{checkpoint.config["eos_token_id"], checkpoint.config["text_config"]["eos_token_id"]};
  if (const Path path = file_in_model(checkpoint.folder, "generation_config.json"); path_exists(path)) {
    settings.push_back(Field::read(path)["eos_token_id"]);
  }
  std::vector<int32_t> tokens;
  for (const Field& setting : settings) {
    if (!setting.present()) continue;
    for (const Field& id : setting.json().is_array() ? setting.items() : std::vector{setting}) {
      if (id.integer() >= 0 && id.integer() < checkpoint.model.vocabulary)
        tokens.push_back(static_cast<int32_t>(id.integer()));
    }
  }
  return tokens;
}

bool finish_prompt(std::vector<int32_t>& tokens, const Tokenizer& tokenizer, int64_t most,
                   const Checkpoint& checkpoint) {
  const std::optional<int32_t> bos = tokenizer.bos();
  if (bos && (tokens.empty() || tokens[0] != *bos)) tokens.insert(tokens.begin(), *bos);
  const int64_t excess = std::ssize(tokens) - most;
  const auto first = tokens.begin() + (bos ? 1 : 0);
  if (excess > 0) tokens.erase(first, first + excess);
  tokens.shrink_to_fit();
  if (const auto top = std::ranges::max_element(tokens); top != tokens.end() && *top >= checkpoint.model.vocabulary) {
    throw Error(
        {.file = tokenizer.file(),
         .cause = fmt::format("it gives the token {}, but the model has only {}", *top, checkpoint.model.vocabulary),
         .remedy = "use the model's own tokenizer"});
  }
  return excess > 0;
}

}  // namespace tare
