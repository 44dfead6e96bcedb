#include "pipeline/options/evaluate_options.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "base/strings.h"
#include "eval/gates/reference_check.h"
#include "pipeline/options/option_checks.h"

namespace tare {
namespace {

void require_distinct_files(const EvaluateOptions& options) {
  std::set<Path> named;
  for (const auto& [option, file] : {std::pair("--data", options.data),
                                     {"--references", options.references},
                                     {"--answers", options.answers},
                                     {"--html", options.html}}) {
    const bool is_pipe = is_stream(file);  // It has no real path.
    if (file.empty() || is_pipe || named.insert(real_path(file)).second) continue;
    throw Error({.file = file, .place = option, .cause = "another option names it too", .remedy = "name a new file"});
  }
}

// An engine's kernels differ from one GPU to the next, so --target and --gpu need each other.
void check_engine_options(const EvaluateOptions& options) {
  const Engines targets = find_targets(options.target);
  const Gpu* gpu = find_gpu_option(options.gpu);
  if (targets.size() > 1) refuse_option("--target", "a run can simulate only one engine", "name only one");
  if (!targets.empty() && targets[0]->reads_gguf())
    refuse_option("--target", "tare does not simulate llama.cpp's 8-bit inputs",
                  "leave it out, to measure the weights");
  if (!targets.empty() && gpu == nullptr) {
    refuse_option("--target", "what an engine computes depends on the GPU", "add --gpu with one of " + gpu_names());
  }
  if (targets.empty() && gpu != nullptr) {
    refuse_option("--gpu", "what a GPU computes depends on the engine",
                  "add --target with one of " + comma_list(names_of_engines(engines_for(plain_layout()))));
  }
}

void check_text_options(const EvaluateOptions& options) {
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
      refuse_option(name, "it has no meaning for " + lower_case(options.task),
                    "leave it out, or use --task mmlu or gsm8k");
  }
  if (options.chat || !options.system.empty()) {
    refuse_option(options.chat ? "--chat" : "--system", "it is for the questions of mmlu and gsm8k",
                  "leave it out: chats in --data always go through the template");
  }
  if (lower_case(options.task) == "kl" && options.against.empty())
    refuse_option("--task kl", "it compares two models", "name the source with --against");
  evaluation_text(options).check();
}

void check_task_options(const EvaluateOptions& options, const Task& task) {
  constexpr int64_t kMaxShots = 32;
  const DataOptions& reading = options.reading;
  for (const auto& [name, value] :
       {std::pair("--split", reading.split), {"--column", reading.column}, {"--order", reading.order}}) {
    if (!value.empty()) refuse_option(name, "it has no meaning for " + lower_case(options.task), "leave it out");
  }
  check_chat(options.chat, options.system);
  if (options.samples != kAllSamples) require_within("--samples", options.samples, 1, INT32_MAX);
  require_within("--length", options.length, task.max_output + 2, 1 << 20);
  require_within("--shots", options.shots.value_or(0), 0, kMaxShots);
  require_within("--batch-size", options.batch_size, 1, 1024);
  if (task.is_multiple_choice() && sampling_of(options.decoding, 0).temperature > 0) {
    refuse_option("--protocol lm-eval", "it takes the likeliest letter, and does not sample",
                  "leave out --temperature and --top-p");
  }
  if (options.data.empty() && !task.is_mmlu()) {
    refuse_option("--data", "gsm8k needs it",
                  "give the folder with test.jsonl and train.jsonl, from github.com/openai/grade-school-math");
  }
  if (!options.data.empty() && !path_exists(options.data)) {
    throw Error({.file = options.data, .cause = "there is no such folder or archive", .remedy = "check the path"});
  }
  if (!options.answers.empty()) check_answers_file(options.answers);
  ReferenceSpec spec;
  override_spec(spec, options.reference_spec);
  if (!options.references.empty()) {
    if (!options.record || path_exists(options.references)) read_references(options.references);
  } else if (options.record || !options.reference_model.empty() || !options.reference_spec.empty()) {
    refuse_option("--references", "--record, --reference-model and --reference-spec need it", "name the table's file");
  }
}

}  // namespace

void check_evaluate_options(const EvaluateOptions& options, const Task* task) {
  check_decoding(options.decoding);
  check_engine_options(options);
  if (options.max_loss && !(*options.max_loss >= 0 && std::isfinite(*options.max_loss)))
    refuse_option("--max-loss", fmt::format("{} is out of range", *options.max_loss), "give 0 or more");
  if (options.max_loss && options.against.empty() && options.references.empty())
    refuse_option("--max-loss", "there is nothing to measure a loss from", "name the source with --against");
  require_distinct_files(options);
  task != nullptr ? check_task_options(options, *task) : check_text_options(options);
}

void check_answers_file(const Path& path) {
  require_replaceable("--answers", path, "file of answers", [](std::string_view start) {
    return start.starts_with(R"({"report_version":)") &&
           start.substr(0, 32).find(R"("subject":)") != std::string_view::npos;
  });
}

TextOptions evaluation_text(const EvaluateOptions& options) {
  return {.file = options.data,
          .builtin = BuiltinText::kEvaluation,
          .samples = options.samples,
          .default_samples = 32,
          .samples_option = "--samples",
          .length = options.length,
          .length_option = "--length",
          .reading = options.reading,
          .seed = options.common.seed,
          .progress = options.common.progress};
}

}  // namespace tare
