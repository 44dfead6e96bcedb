#include "pipeline/evaluate/runnable_model.h"

#include <fmt/format.h>

#include "base/strings.h"
#include "engines/claims.h"
#include "engines/engine.h"
#include "pipeline/options/option_checks.h"
#include "pipeline/resume/run_identity.h"
#include "text/stop_tokens.h"
#include "text/tokenizer.h"
#include "text/windows.h"

namespace tare {
namespace {

// If the checkpoint has no scales for the cache that is asked for, the scales are 1, as in the engines.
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

bool has_tokenizer(const Checkpoint& checkpoint) { return Tokenizer::exists_in(checkpoint.folder); }

void require_same_tokens(const Checkpoint& model, const Checkpoint& source) {
  std::string cause;
  if (model.model.vocabulary != source.model.vocabulary) {
    cause = fmt::format("its vocabulary has {} tokens, but the model's has {}", source.model.vocabulary,
                        model.model.vocabulary);
  } else if (has_tokenizer(model) && has_tokenizer(source)) {
    const auto sample = [](const Checkpoint& checkpoint) {
      return Tokenizer::load(checkpoint.folder).encode_first(builtin_text(BuiltinText::kEvaluation), 4096);
    };
    if (sample(model) != sample(source)) cause = "its tokenizer gives other tokens than the model's";
  }
  if (cause.empty()) return;
  throw Error(
      {.file = source.folder, .cause = cause, .remedy = "pass --against the model that this one was made from"});
}

void simulate_engine(const EvaluateOptions& options, RunnableModel& model) {
  const Engine& engine = *find_targets(options.target)[0];
  const Gpu& gpu = *find_gpu_option(options.gpu);
  const Usage usage = usage_of(model.checkpoint);
  Verdict verdict = judge_family(engine, usage);
  verdict &= judge_format(engine, usage, &gpu);
  if (!verdict.loads()) {
    throw Error({.file = options.model,
                 .place = "--target",
                 .cause = describe(engine, verdict, fmt::format("it on {}", gpu.name)),
                 .remedy = "choose a pair that `tare inspect` names, or leave --target and --gpu out"});
  }
  model.engine = fmt::format("{} on {}", engine.title(), gpu.name);
  model.engine_changes = run_as(engine, gpu, model.cache, model.checkpoint);
}

}  // namespace

void RunnableModel::add_to(Fingerprint& fingerprint) const {
  for (const std::string& change : engine_changes) fingerprint.add(engine + change);
  fingerprint.add_model(checkpoint.folder);
}

RunnableModel open_runnable(const ModelRequest& request, const DecodingOptions& options,
                            std::vector<std::string>& warnings) {
  Checkpoint checkpoint = open_checkpoint(locate_model({request.name, request.revision, request.progress, &warnings}));
  // The draft head is opened later, but any warning of the hub about it has to come before the run.
  if (!options.draft.empty()) locate_model({options.draft, "", request.progress, &warnings});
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
  return {std::move(checkpoint), options, cache};
}

std::vector<int32_t> eos_tokens(const Checkpoint& checkpoint) {
  return stop_tokens(checkpoint.folder, checkpoint.config, checkpoint.model.vocabulary);
}

ModelPair open_models(const EvaluateOptions& options, std::vector<std::string>& warnings) {
  const auto [model, source] = requests_for(options.model, options.against, options.revision, options.common.progress);
  ModelPair models{open_runnable(model, options.decoding, warnings)};
  if (options.max_loss && models.model.checkpoint.model.classifies) {
    throw Error({.file = options.model,
                 .place = "--max-loss",
                 .cause = "it is a classifier, and no task here measures its class scores",
                 .remedy = "check its weights with `tare verify --against`, and score it in its engine"});
  }
  if (!options.target.empty()) simulate_engine(options, models.model);
  require_alike_models("model", models.model.checkpoint.folder);
  if (options.against.empty()) return models;
  DecodingOptions decoding = options.decoding;
  decoding.kv_cache = decoding.speculate = decoding.draft = "";
  models.source = open_runnable(source, decoding, warnings);
  require_alike_models("source", models.source->checkpoint.folder);
  require_same_tokens(models.model.checkpoint, models.source->checkpoint);
  return models;
}

const Path& ModelPair::tokenizer_folder() const {
  return source && !has_tokenizer(model.checkpoint) ? source->checkpoint.folder : model.checkpoint.folder;
}

const Model& ModelPair::with_shorter_context() const {
  const Model& own = model.checkpoint.model;
  return source && source->checkpoint.model.context < own.context ? source->checkpoint.model : own;
}

}  // namespace tare
