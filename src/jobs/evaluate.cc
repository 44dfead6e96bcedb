// tare eval: measures a model's perplexity, KL or task accuracy, and gates it.
#include <fmt/format.h>

#include "base/ranks.h"
#include "base/strings.h"
#include "eval/statistics.h"
#include "jobs/graph_jobs.h"
#include "jobs/options/command_line.h"
#include "pipeline/evaluate/eval_run.h"
#include "pipeline/evaluate/text_pass.h"
#include "pipeline/options/evaluate_options.h"
#include "pipeline/resume/run_identity.h"
#include "report/evaluate_report.h"
#include "report/pages.h"
#include "tare/tare.h"

namespace tare {
namespace {

// Measures perplexity, and with a source KL.
void evaluate_text(const EvaluateOptions& options, const ModelPair& models, Resources& resources,
                   EvaluationReport& report) {
  const TextOptions text = evaluation_text(options);
  text.require_positions(models.model.checkpoint.model);
  if (models.source) text.require_positions(models.source->checkpoint.model);
  const Windows windows = read_windows(text, models.with_shorter_context(), models.tokenizer_folder(), report.warnings);
  world().require_alike("text", fingerprint_of(windows));

  const Metrics metrics = measure_text(models, windows, resources, options.common.progress, report.warnings);

  report.add_text_metrics(windows, metrics);
  report.add_warnings();
  if (options.max_loss) report.add_gates({text_gate(*options.max_loss, lower_case(options.task) == "kl", metrics)});
}

// Measures accuracy on MMLU or GSM8K.
void evaluate_task(const EvaluateOptions& options, const Task& task, const ModelPair& models, Resources& resources,
                   EvaluationReport& report) {
  const std::optional<ReferenceCheck> reference = find_reference(options, task, models.model, report.warnings);
  const TaskPrompts prompts = load_prompts(options, task, models, reference, report.warnings);
  const Checkpoint& checkpoint = models.model.checkpoint;
  const Schedule schedule(checkpoint.inventory, prompts.prompts, task.max_output, options.batch_size);
  resources.fit([&] { return generating_memory(checkpoint, options.decoding, schedule, resources.compute); },
                checkpoint.inventory, report.warnings);
  EvalRun model_run(prompts, models.model, options, resources);
  std::optional<EvalRun> source_run;
  if (models.source) source_run.emplace(prompts, *models.source, options, resources);
  resources.announce(report.warnings);

  const TaskResults model = model_run.run("the model", report.warnings);
  std::optional<TaskResults> source;
  if (source_run) source = source_run->run("the source", report.warnings);

  const QuestionScores scores{model.scores(), source ? source->scores() : std::vector<double>(),
                              task.benchmark.chance_accuracy, task.benchmark.title};
  report.add_task_results(prompts, model, source);
  if (reference) report.add_reference(*reference, prompts.sample.nominal_size());
  report.add_gates(task_gates(options.max_loss, reference, prompts.sample.nominal_size(), scores));

  if (!options.answers.empty() && world().leads()) {
    check_answers_file(options.answers);  // Another file may have taken its place during the run.
    replace_file(real_path(options.answers), answers_file(prompts, model, source));
  }
  if (reference && options.record && world().leads()) {
    reference->record(accuracy_of(scores.model).mean, prompts.sample.num_samples, report.provenance(prompts));
    report.add_line("recorded", fmt::format("{} in {}", reference->row_name(), options.references));
  }
  world().wait();  // Every rank keeps its journal until those files are written.
  model_run.remove_journal();
  if (source_run) source_run->remove_journal();
  report.add_warnings();
}

}  // namespace

Report evaluate(const EvaluateOptions& options) {
  const auto is_graph = [](const std::string& path) { return is_onnx_name(path) && !is_folder(path); };
  if (is_graph(options.model) || is_graph(options.against) || is_file(Path(options.model) / kUsualModelName))
    return evaluate_graph(options);
  Resources resources(options.common, Resources::Work::kInference);
  const Task* task = find_task(options.task, options.protocol);
  check_evaluate_options(options, task);
  if (!options.html.empty()) check_page_path("eval", options.html);
  world().require_alike("default for --compute", std::string(dtype_name(resources.compute)));

  EvaluationReport parts(options, resources);
  const ModelPair models = open_models(options, parts.warnings);
  if (task != nullptr) {
    evaluate_task(options, *task, models, resources, parts);
  } else {
    evaluate_text(options, models, resources, parts);
  }

  Report report = parts.finish(models.model, command_line(options));
  if (!options.html.empty() && world().leads()) write_page("eval", options.html, evaluate_page, report);
  return report;
}

}  // namespace tare
