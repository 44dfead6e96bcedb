// Perplexity and KL.
#include <fmt/format.h>

#include <algorithm>

#include "base/disk_space.h"
#include "base/strings.h"
#include "jobs/evaluation.h"
#include "jobs/gate.h"
#include "jobs/text_pass.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/options/resources.h"
#include "pipeline/options/text_options.h"
#include "pipeline/resume/run_identity.h"
#include "report/summary.h"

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

Metrics run_and_measure(const EvaluateOptions& options, const Contestants& both, const Windows& windows,
                        const Resources& resources, std::vector<std::string>& warnings) {
  const ProgressSink& progress = options.common.progress;
  const Checkpoint& model = both.model.checkpoint;
  const Checkpoint* source = both.source ? &both.source->checkpoint : nullptr;
  const std::vector<Batch> batches = world().share_of(make_batches(windows.windows));
  const auto needs = [&](const Checkpoint& checkpoint) {
    return working_memory(checkpoint, workload_of(batches), resources.compute) +
           measuring_memory(checkpoint.model.head(), windows.tokens());
  };
  // The two run in turn, but both are open.
  const int64_t working = source == nullptr ? needs(model)
                                            : std::max(needs(model), needs(*source)) +
                                                  tensor_memory(std::ssize(source->weights->tensors()));
  const int64_t spare = resources.store_memory(working, model.inventory);
  const auto activations = [&](const Checkpoint* checkpoint) {
    return checkpoint != nullptr ? activation_bytes(checkpoint->model, Plan(), workload_of(batches).tokens) : 0;
  };
  const int64_t spilled = std::max<int64_t>(activations(&model) + activations(source) - spare, 0);
  require_disk_space(spill_folder(), spilled, "the evaluation",
                     "set TMPDIR to another disk, raise --max-memory, or use fewer samples");

  TextPass model_pass(both.model, options.decoding, batches, resources.compute, {spare, spilled}, warnings);
  resources.announce(warnings);
  const FinalStates model_states = model_pass.run(progress, "running the model");
  std::optional<TextPass> source_pass;
  std::optional<FinalStates> source_states;
  if (both.source) {
    source_pass.emplace(*both.source, options.decoding, batches, resources.compute,
                        TextPass::Room{spare - model_pass.memory(), spilled}, warnings);
    source_states.emplace(source_pass->run(progress, "running the source"));
  }
  const Metrics metrics = measure(batches, model_states, source_states ? &*source_states : nullptr, world(), progress);
  model_pass.forget();
  if (source_pass) source_pass->forget();
  return metrics;
}

Report report_on(const EvaluateOptions& options, const Windows& windows, const Metrics& metrics, DType compute,
                 const std::vector<std::string>& warnings) {
  const std::string task = lower_case(options.task);
  const std::optional<Comparison>& comparison = metrics.comparison;
  const Estimate& score = task == "kl" && comparison ? comparison->kl : metrics.perplexity;
  Json json = JsonObject{{"report_version", kReportVersion},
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
    json["source_perplexity"] = comparison->source_perplexity.mean;
    json["top1_agreement"] = comparison->top1_agreement;
    summary += summary_line("KL", with_error(comparison->kl, 5) + " nats per token");
    summary += summary_line("same top-1", fmt::format("{:.1f}% of tokens", 100 * comparison->top1_agreement));
    perplexity += fmt::format(" (source {:.3f})", comparison->source_perplexity.mean);
  }
  json["warnings"] = warnings;
  summary += summary_line("perplexity", perplexity) + summary_line("text", describe(windows) + ", with no overlap");
  Report report{.summary = summary, .warnings = warnings};
  if (options.max_loss && comparison) {
    apply_gates({text_gate(*options.max_loss, task == "kl", metrics)}, score.mean, json, report);
  }
  report.json = dump_json(json, 2);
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
  text.require_positions(both.model.checkpoint.model);
  if (both.source) text.require_positions(both.source->checkpoint.model);
  const Windows windows = read_windows(text, both.shorter(), both.tokenizer_folder(), warnings);
  world().require_alike("text", fingerprint_of(windows));
  const Metrics metrics = run_and_measure(options, both, windows, resources, warnings);
  Report report = report_on(options, windows, metrics, resources.compute, warnings);
  add_engine(both.model, report);
  return report;
}

}  // namespace tare
