#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/strings.h"
#include "eval/metrics.h"
#include "io/hub.h"
#include "jobs/setup.h"
#include "jobs/summary.h"
#include "layouts/checkpoint.h"
#include "pipeline/layer_loop.h"
#include "tare/tare.h"
#include "text/tokenizer.h"

namespace tare {
namespace {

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

Checkpoint open_model(const std::string& name, const std::string& revision, const ProgressSink& progress,
                      std::vector<std::string>& warnings) {
  Checkpoint checkpoint = open_checkpoint(locate_model({name, revision, progress}));
  const std::vector<std::string> unknown = checkpoint.inventory.leftovers(*checkpoint.weights).unknown;
  if (!unknown.empty()) {
    warnings.push_back(fmt::format("{} has tensors that were not used: {}", name, some_of(unknown)));
  }
  return checkpoint;
}

Path spill_folder() {
  const char* chosen = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): nothing here sets variables.
  return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";  // /tmp is often memory.
}

FinalStates run_to_head(const Checkpoint& checkpoint, LayerLoop& loop, DType compute, const ProgressSink& progress,
                        const std::string& task) {
  loop.run({}, progress, task);
  loop.finish();
  return {*checkpoint.weights, checkpoint.model.head(), checkpoint.model.logit_cap, compute,
          [&loop](size_t batch) { return loop.final_states(batch); }};
}

Metrics run_and_measure(const Checkpoint& model, const std::optional<Checkpoint>& source, const Windows& windows,
                        const Resources& resources, const ProgressSink& progress) {
  const std::vector<Batch> batches = make_batches(windows.windows);
  const auto needs = [&](const Checkpoint& checkpoint) {
    return working_memory(checkpoint, workload_of(batches), resources.compute) +
           measuring_memory(checkpoint.model.head(), windows.tokens());
  };
  const int64_t working = std::max(needs(model), source ? needs(*source) : 0);
  const int64_t spare = resources.store_memory(working, model.inventory);

  LayerLoop model_loop(model, batches, resources.compute, {spare, spill_folder()});
  const FinalStates model_states = run_to_head(model, model_loop, resources.compute, progress, "running the model");
  if (!source) return measure(batches, model_states, nullptr, progress);
  LayerLoop source_loop(*source, batches, resources.compute, {spare - model_loop.memory(), spill_folder()});
  const FinalStates source_states =
      run_to_head(*source, source_loop, resources.compute, progress, "running the source");
  return measure(batches, model_states, &source_states, progress);
}

std::string with_error(const Estimate& estimate, int decimals) {
  const std::string mean = fmt::format("{:.{}f}", estimate.mean, decimals);
  return std::isnan(estimate.standard_error) ? mean
                                             : fmt::format("{} +/- {:.{}f}", mean, estimate.standard_error, decimals);
}

Report report_on(const EvaluateOptions& options, const Windows& windows, const Metrics& metrics, DType compute,
                 const std::vector<std::string>& warnings) {
  const std::string task = lower_case(options.task);
  const std::optional<Comparison>& comparison = metrics.comparison;
  const Estimate& score = task == "kl" && comparison ? comparison->kl : metrics.perplexity;
  Json json = Json::Object{{"report_version", kReportVersion},
                           {"task", task},
                           {"score", score.mean},
                           {"stderr", score.standard_error},
                           {"samples", windows.windows.size()},
                           {"length", longest_window(windows)},
                           {"tokens", windows.tokens()},
                           {"data", windows.source},
                           {"compute", lower_case(dtype_name(compute))},
                           {"perplexity", metrics.perplexity.mean}};
  std::string summary = printable(options.model) + (comparison ? " against " + printable(options.against) : "") + "\n";
  std::string perplexity = with_error(metrics.perplexity, 3);
  if (comparison) {
    json.set("source_perplexity", comparison->source_perplexity.mean);
    json.set("top1_agreement", comparison->top1_agreement);
    summary += summary_line("KL", with_error(comparison->kl, 5) + " nats per token");
    summary += summary_line("same top-1", fmt::format("{:.1f}% of tokens", 100 * comparison->top1_agreement));
    perplexity += fmt::format(" (source {:.3f})", comparison->source_perplexity.mean);
  }
  json.set("warnings", warnings);
  summary += summary_line("perplexity", perplexity) + summary_line("text", describe(windows) + ", with no overlap");
  return {json.dump(2), summary, warnings};
}

}  // namespace

Report evaluate(const EvaluateOptions& options) {
  const Resources resources(options.common);
  const ProgressSink& progress = options.common.progress;
  const std::string task = lower_case(options.task);
  if (task != "perplexity" && task != "kl") refuse_choice("--task", options.task, "perplexity, kl");
  if (task == "kl" && options.against.empty()) {
    throw Error({.place = "--task kl", .cause = "it compares two models", .remedy = "name the source with --against"});
  }
  const TextOptions text{.file = options.data,
                         .builtin = BuiltinText::kEvaluation,
                         .samples = options.samples,
                         .default_samples = 32,
                         .samples_option = "--samples",
                         .length = options.length,
                         .length_option = "--length"};
  text.check();

  std::vector<std::string> warnings;
  const bool revision_is_of_source = is_folder(options.model) && !options.against.empty();
  const Checkpoint model = open_model(options.model, revision_is_of_source ? "" : options.revision, progress, warnings);
  std::optional<Checkpoint> source;
  if (!options.against.empty()) {
    source = open_model(options.against, revision_is_of_source ? options.revision : "", progress, warnings);
    require_same_tokens(model, *source);
  }
  const Model& shorter = source && source->model.context < model.model.context ? source->model : model.model;
  text.require_positions(model.model);
  if (source) text.require_positions(source->model);
  const Path& tokenizer_folder = source && !has_tokenizer(model) ? source->folder : model.folder;
  const Windows windows = read_windows(text, shorter, tokenizer_folder, warnings);
  return report_on(options, windows, run_and_measure(model, source, windows, resources, progress), resources.compute,
                   warnings);
}

}  // namespace tare
