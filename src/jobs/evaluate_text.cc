// Perplexity and KL.
#include <fmt/format.h>

#include <algorithm>

#include "base/sizes.h"
#include "base/strings.h"
#include "jobs/evaluation.h"
#include "jobs/gate.h"
#include "jobs/summary.h"
#include "pipeline/layer_loop.h"

namespace tare {
namespace {

void refuse_question_options(const EvaluateOptions& options) {
  const DecodingOptions& decoding = options.decoding;
  for (const auto& [name, given] : {std::pair("--references", !options.references.empty()),
                                    {"--reference-model", !options.reference_model.empty()},
                                    {"--reference-spec", !options.reference_spec.empty()},
                                    {"--record", options.record},
                                    {"--protocol", !options.protocol.empty()},
                                    {"--shots", options.shots.has_value()},
                                    {"--batch-size", options.batch_size != 0},
                                    {"--answers", !options.answers.empty()},
                                    {"--samples all", options.samples == kAllSamples},
                                    {"--temperature", decoding.temperature.has_value()},
                                    {"--top-p", decoding.top_p != 0},
                                    {"--speculate", !decoding.speculate.empty()}}) {
    if (given)
      throw Error({.place = name,
                   .cause = "it has no meaning for " + lower_case(options.task),
                   .remedy = "leave it out, or use --task mmlu or gsm8k"});
  }
}

Path spill_folder() {
  const char* chosen = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): nothing here sets variables.
  return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";  // /tmp is often memory.
}

void require_spill_space(int64_t bytes) {
  if (bytes <= 0 || bytes <= free_space(spill_folder())) return;
  throw Error({.fault = Fault::kMachine,
               .file = spill_folder(),
               .cause = fmt::format("the activations need {} on this disk, which has only {} free", format_size(bytes),
                                    format_size(free_space(spill_folder()))),
               .remedy = "set TMPDIR to another disk, raise --max-memory, or use fewer samples"});
}

FinalStates run_to_head(const Checkpoint& checkpoint, LayerLoop& loop, DType compute, const ProgressSink& progress,
                        const std::string& task) {
  loop.run({}, progress, task);
  loop.finish();
  return {*checkpoint.weights, checkpoint.model.head(), checkpoint.model.logit_cap, compute,
          [&loop](size_t batch) { return loop.final_states(batch); }};
}

Metrics run_and_measure(const Checkpoint& model, const Checkpoint* source, const Windows& windows,
                        const Resources& resources, const ProgressSink& progress) {
  const std::vector<Batch> batches = world().share_of(make_batches(windows.windows));
  const auto needs = [&](const Checkpoint& checkpoint) {
    return working_memory(checkpoint, workload_of(batches), resources.compute) +
           measuring_memory(checkpoint.model.head(), windows.tokens());
  };
  const int64_t working = std::max(needs(model), source != nullptr ? needs(*source) : 0);
  const int64_t spare = resources.store_memory(working, model.inventory);
  const auto activations = [&](const Checkpoint* checkpoint) {
    return checkpoint != nullptr ? activation_bytes(checkpoint->model, Plan(), workload_of(batches).tokens) : 0;
  };
  require_spill_space(activations(&model) + activations(source) - spare);

  LayerLoop model_loop(model, batches, resources.compute, {spare, spill_folder()});
  const FinalStates model_states = run_to_head(model, model_loop, resources.compute, progress, "running the model");
  if (source == nullptr) return measure(batches, model_states, nullptr, world(), progress);
  LayerLoop source_loop(*source, batches, resources.compute, {spare - model_loop.memory(), spill_folder()});
  const FinalStates source_states =
      run_to_head(*source, source_loop, resources.compute, progress, "running the source");
  return measure(batches, model_states, &source_states, world(), progress);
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
  std::string summary = title_line(options);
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
  Report report{.summary = summary, .warnings = warnings};
  if (options.max_loss && comparison) {
    const double reference = task == "kl" ? 0 : comparison->source_perplexity.mean;
    apply_gates({loss_gate(*options.max_loss, reference, false, "the source has")}, score.mean, json, report);
  }
  report.json = json.dump(2);
  return report;
}

}  // namespace

Report evaluate_text(const EvaluateOptions& options, const Resources& resources) {
  refuse_question_options(options);
  if (lower_case(options.task) == "kl" && options.against.empty()) {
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
  const Contestants both = open_contestants(options, warnings);
  const Checkpoint* source = both.source ? &both.source->checkpoint : nullptr;
  text.require_positions(both.model.checkpoint.model);
  if (source != nullptr) text.require_positions(source->model);
  const Windows windows = read_windows(text, both.shorter(), both.tokenizer_folder(), warnings);
  const Metrics metrics = run_and_measure(both.model.checkpoint, source, windows, resources, options.common.progress);
  return report_on(options, windows, metrics, resources.compute, warnings);
}

}  // namespace tare
