#include "jobs/running.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/strings.h"
#include "io/model_files.h"
#include "io/shard_reader.h"
#include "jobs/summary.h"
#include "pipeline/steps.h"

namespace tare {
namespace {

constexpr int64_t kFloat = sizeof(float);

[[noreturn]] void refuse_option(std::string_view option, const std::string& cause, const std::string& remedy) {
  throw Error({.place = std::string(option), .cause = cause, .remedy = remedy});
}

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

// All but the weights that could stay between passes.
int64_t generating_memory(const Checkpoint& checkpoint, const Schedule& schedule, bool speculates, DType compute) {
  const Model& model = checkpoint.model;
  const int64_t logit_rows = schedule.sequences() * (speculates ? Schedule::kMostDrafts + 2 : 1);
  const int64_t tokens = schedule.pass_tokens() + logit_rows;
  constexpr int64_t kBandValues = 5 * kMiB;  // Of the head, as it is read and packed.
  const int64_t rows =
      kFloat * ((tokens * model.stream_width() * (speculates ? 10 : 1)) + ((logit_rows + 6) * model.vocabulary));
  const int64_t states =
      schedule.state_budget() + (speculates ? 2 * schedule.state_budget() / std::ssize(model.layers) : 0);
  constexpr int64_t kPerTokenOfVocabulary = 300;  // In the tokenizer's tables, both ways.
  return working_memory(checkpoint, {tokens, tokens}, compute) + (kPerTokenOfVocabulary * model.vocabulary) + rows +
         states + (5 * kFloat * kBandValues / 2);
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
  if (!options.kv_cache.empty() && lower_case(options.kv_cache) != "none" &&
      find_cache_scheme(options.kv_cache) == nullptr) {
    refuse_choice("--kv-cache", options.kv_cache, cache_scheme_names() + ", none");
  }
  const std::string kind = lower_case(options.speculate);
  if (!kind.empty() && kind != "ngram" && kind != "mtp" && kind != "eagle")
    refuse_choice("--speculate", options.speculate, "ngram, mtp, eagle");
  if (kind == "eagle" && options.draft.empty())
    refuse_option("--speculate eagle", "it needs an EAGLE-3 head", "name one with --draft");
  if (kind != "eagle" && !options.draft.empty())
    refuse_option("--draft", "only --speculate eagle uses it", "add that, or leave this out");
}

Sampling sampling_of(const DecodingOptions& options, uint64_t seed) {
  const double top_p = options.top_p > 0 ? options.top_p : 1;
  return {options.temperature.value_or(options.top_p > 0 ? 1 : 0), top_p, seed};
}

RunnableModel open_runnable(const ModelRequest& request, const DecodingOptions& options,
                            std::vector<std::string>& warnings) {
  Checkpoint checkpoint = open_checkpoint(locate_model(request));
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
    for (const Field& id : setting.json().get<Json::Array>() != nullptr ? setting.items() : std::vector{setting}) {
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

Runner::Runner(const Checkpoint& checkpoint, const DecodingOptions& options, const Schedule& schedule,
               const Resources& resources, const ProgressSink& progress, int64_t held)
    : schedule_(schedule),
      decoder_(checkpoint.model, *checkpoint.weights, resources.compute, room_),
      looks_up_drafts_(lower_case(options.speculate) == "ngram") {
  if (lower_case(options.speculate) == "mtp")
    head_ = open_mtp_head(decoder_, *checkpoint.weights, resources.compute, room_);
  if (!options.draft.empty()) {
    const Path folder = locate_model({options.draft, "", progress});
    const Field config = read_config(folder);
    head_ = open_eagle_head(decoder_, config, draft_weights_.emplace(read_shards(folder)), options.attention_window,
                            resources.compute, room_);
  }
  const int64_t working = generating_memory(checkpoint, schedule, !options.speculate.empty(), resources.compute);
  room_ = resources.budget.room_for_weights(fixed_memory(working + held, checkpoint.inventory));
}

void Runner::generate(std::span<const Prompt> prompts, std::span<const size_t> wanted, Generation generation) {
  generation.looks_up_drafts = looks_up_drafts_;
  generation.head = head_.get();
  generate_all(decoder_, schedule_, prompts, wanted, generation);
}

std::string report_speculation(const DecodingOptions& options, int64_t drafted, int64_t accepted, Json& json) {
  if (options.speculate.empty()) return "";
  const double rate = drafted > 0 ? static_cast<double>(accepted) / static_cast<double>(drafted) : 0;
  json.set("speculation",
           Json::Object{{"kind", lower_case(options.speculate)}, {"drafted", drafted}, {"accepted", accepted}});
  json.set("acceptance_rate", rate);
  return summary_line("speculation", fmt::format("{}: {} of {} drafts accepted ({:.1f}%)",
                                                 lower_case(options.speculate), accepted, drafted, 100 * rate));
}

}  // namespace tare
