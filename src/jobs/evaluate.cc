#include <fmt/format.h>

#include <cmath>
#include <set>

#include "base/ranks.h"
#include "base/strings.h"
#include "engines/execution.h"
#include "jobs/evaluation.h"
#include "jobs/options/command_line.h"
#include "pipeline/options/option_checks.h"
#include "pipeline/options/resources.h"
#include "pipeline/resume/run_identity.h"
#include "report/claims_report.h"
#include "report/page_file.h"
#include "report/pages.h"
#include "report/report_json.h"
#include "report/summary.h"
#include "tare/tare.h"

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

void require_distinct_files(const EvaluateOptions& options) {
  std::set<Path> named;
  for (const auto& [option, file] : {std::pair("--data", options.data),
                                     {"--references", options.references},
                                     {"--answers", options.answers},
                                     {"--html", options.html}}) {
    if (file.empty() || named.insert(real_path(file)).second) continue;
    throw Error({.file = file, .place = option, .cause = "another option names it too", .remedy = "name a new file"});
  }
}

// An engine's kernels differ from one GPU to the next, so neither option says enough alone.
void check_engine_options(const EvaluateOptions& options) {
  const Engines targets = find_targets(options.target);
  const Gpu* gpu = find_gpu_option(options.gpu);
  if (targets.size() > 1) refuse_option("--target", "a model is computed as one engine would", "name only one");
  if (!targets.empty() && gpu == nullptr) {
    refuse_option("--target", "what an engine computes depends on the GPU", "add --gpu with one of " + gpu_names());
  }
  if (targets.empty() && gpu != nullptr) {
    refuse_option("--gpu", "what a GPU computes depends on the engine",
                  "add --target with one of " + comma_list(names_of_engines(all_engines())));
  }
}

void follow_engine(const EvaluateOptions& options, RunnableModel& model) {
  if (options.target.empty()) return;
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

void add_engine(const RunnableModel& model, Report& report) {
  if (model.engine.empty()) return;
  add_keys({{"computed_as", model.engine}, {"engine_changes", model.engine_changes}}, report);
  report.summary += summary_line(
      "computed as", model.engine + (model.engine_changes.empty() ? ", which runs it as stored" : ", where"));
  for (const std::string& change : model.engine_changes) report.summary += summary_line("", change);
}

const Path& Contestants::tokenizer_folder() const {
  return source && !has_tokenizer(model.checkpoint) ? source->checkpoint.folder : model.checkpoint.folder;
}

const Model& Contestants::shorter() const {
  const Model& own = model.checkpoint.model;
  return source && source->checkpoint.model.context < own.context ? source->checkpoint.model : own;
}

DecodingOptions source_decoding(DecodingOptions options) {
  options.kv_cache = options.speculate = options.draft = "";
  return options;
}

Contestants open_contestants(const EvaluateOptions& options, std::vector<std::string>& warnings) {
  const auto [model, source] = requests_for(options.model, options.against, options.revision, options.common.progress);
  Contestants both{open_runnable(model, options.decoding, warnings)};
  if (options.max_loss && both.model.checkpoint.model.classifies) {
    throw Error({.file = options.model,
                 .place = "--max-loss",
                 .cause = "it is a classifier, and no task here sees its scores",
                 .remedy = "check its weights with `tare verify --against`, and score it in its engine"});
  }
  follow_engine(options, both.model);
  require_alike_models("model", both.model.checkpoint.folder);
  if (options.against.empty()) return both;
  both.source = open_runnable(source, source_decoding(options.decoding), warnings);
  require_alike_models("source", both.source->checkpoint.folder);
  require_same_tokens(both.model.checkpoint, both.source->checkpoint);
  return both;
}

std::string title_line(const EvaluateOptions& options) {
  return printable(options.model) + (options.against.empty() ? "" : " against " + printable(options.against)) + "\n";
}

std::string with_error(const Estimate& estimate, int decimals) {
  const std::string mean = fmt::format("{:.{}f}", estimate.mean, decimals);
  return std::isnan(estimate.standard_error) ? mean
                                             : fmt::format("{} +/- {:.{}f}", mean, estimate.standard_error, decimals);
}

Report evaluate(const EvaluateOptions& options) {
  const Resources resources(options.common);
  const Task* task = find_task(options);
  if (task == nullptr && lower_case(options.task) != "perplexity" && lower_case(options.task) != "kl") {
    refuse_choice("--task", options.task, "perplexity, kl, mmlu, gsm8k");
  }
  check_decoding(options.decoding);
  check_engine_options(options);
  if (options.max_loss && !(*options.max_loss >= 0 && std::isfinite(*options.max_loss))) {
    throw Error({.place = "--max-loss",
                 .cause = fmt::format("{} is out of range", *options.max_loss),
                 .remedy = "give 0 or more"});
  }
  if (options.max_loss && options.against.empty() && options.references.empty()) {
    throw Error({.place = "--max-loss",
                 .cause = "there is nothing to measure a loss from",
                 .remedy = "name the source with --against"});
  }
  world().require_alike("default for --compute", std::string(dtype_name(resources.compute)));
  require_distinct_files(options);
  if (!options.html.empty()) check_page_path("eval", options.html);
  Report report = task != nullptr ? evaluate_questions(options, *task, resources) : evaluate_text(options, resources);
  add_keys({{"model", options.model},
            {"against", options.against.empty() ? Json() : options.against},
            {"command", command_line(options)}},
           report);
  if (options.html.empty() || !world().leads()) return report;
  write_page("eval", options.html, evaluate_page, report);
  return report;
}

}  // namespace tare
