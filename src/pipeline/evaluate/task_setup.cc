// Derives from the options of `eval` what a task's run needs: its reference row, its prompts and its gates.
#include "pipeline/evaluate/eval_run.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/named.h"
#include "base/option_errors.h"
#include "base/ranks.h"
#include "eval/statistics.h"
#include "hub/cache.h"
#include "io/model_files.h"
#include "layouts/declaration.h"
#include "pipeline/options/option_checks.h"
#include "text/chat/chat_template.h"

namespace tare {
namespace {

// Describes the run by the fields that select a row. extra_acc_spec lists what differs from the usual protocol.
ReferenceSpec spec_of(const EvaluateOptions& options, const Task& task, const RunnableModel& model) {
  ReferenceSpec spec;
  if (!model.checkpoint.declarations.empty()) spec.set("quant_algo", quant_algo_of(model.checkpoint.declarations[0]));
  if (model.cache != nullptr) spec.set("kv_cache_quant_algo", model.cache->name);
  if (const NamedDrafter* drafter = find_named(kDrafters, options.decoding.speculate))
    spec.set("spec_dec_algo", drafter->name);
  std::vector<std::string> extras;
  if (task.is_multiple_choice()) extras.push_back(fmt::format("protocol={}", task.protocol));
  if (options.shots && *options.shots != task.shots) extras.push_back(fmt::format("shots={}", *options.shots));
  if (options.chat) extras.emplace_back(options.system.empty() ? "chat" : "chat_with_system_prompt");
  const Sampling sampling = sampling_of(options.decoding, 0);
  if (sampling.temperature > 0) extras.push_back(fmt::format("temperature={}", sampling.temperature));
  if (sampling.temperature > 0 && sampling.top_p < 1) extras.push_back(fmt::format("top_p={}", sampling.top_p));
  if (options.decoding.attention_window > 0)
    extras.push_back(fmt::format("max_attention_window_size={}", options.decoding.attention_window));
  spec.set("extra_acc_spec", fmt::format("{}", fmt::join(extras, ",")));
  override_spec(spec, options.reference_spec);
  return spec;
}

// A folder goes by its own name, or by its repository's if it lies in the hub's cache.
std::string reference_name(const std::string& model) {
  if (!is_folder(model)) return model;
  const Path folder = real_path(model);
  return repository_of(folder).value_or(folder.filename());
}

Path locate_data(const EvaluateOptions& options) {
  if (!options.data.empty()) return options.data;
  try {
    return fetch_data_file(kMmluRepository, "data.tar", options.common.progress);
  } catch (const Error& error) {
    Problem problem = error.problem();
    problem.remedy = "give MMLU's data.tar or its folder with --data; or " + problem.remedy;
    throw Error(problem);
  }
}

// The prompt's last word opens the assistant's turn, so that the answer follows at once, as it does without a template.
void put_through_template(std::vector<Question>& questions, const std::string& system, const Path& folder) {
  constexpr std::string_view kCue = "Answer:";
  ChatTemplate chat(folder);
  std::vector<Turn> turns;
  if (!system.empty()) turns.push_back({"system", system});
  turns.push_back({"user"});
  int64_t bytes = 0;
  for (Question& question : questions) {
    expect(question.prompt.ends_with(kCue));
    turns.back().text = question.prompt.substr(0, question.prompt.size() - kCue.size() - 1);
    question.prompt = chat.prompt(turns, kCue);
    bytes += std::ssize(question.prompt);
    if (bytes > kMaxPromptBytes) refuse_long_prompts(folder);
  }
}

// Warns where the run is not comparable with a reference row, or too small to detect a loss.
void warn_of_weak_gate(const TaskPrompts& all, const std::optional<ReferenceRow>& row,
                       std::vector<std::string>& warnings) {
  const Task& task = all.task;
  const int64_t samples = all.sample.nominal_size();
  if (100 * all.truncated > std::ssize(all.prompts)) {
    warnings.push_back(fmt::format("{} of the {} prompts were truncated, which a reference row has no field to record",
                                   all.truncated, all.prompts.size()));
  }
  if (!row) return;
  const int64_t published = task.benchmark.questions;
  if (row->task.empty() && all.sample.available != published) {
    warnings.push_back(fmt::format("the data has {} questions, but a published row is for a sample of {}",
                                   all.sample.available, published));
  }
  const int64_t usual =
      row->samples > 0 ? row->samples : std::min(task.samples > 0 ? task.samples : published, all.sample.available);
  const HypothesisTest test = hypothesis_test(*row, samples);
  if (2 * samples < usual) {
    warnings.push_back(fmt::format("{} questions, where the row has {}, can hide a loss of {:.1f} points", samples,
                                   usual, test.theta));
  }
}

}  // namespace

std::optional<ReferenceCheck> find_reference(const EvaluateOptions& options, const Task& task,
                                             const RunnableModel& model, std::vector<std::string>& warnings) {
  if (options.references.empty()) return std::nullopt;
  ReferenceQuery query{.table = options.references,
                       .task = std::string(task.name),
                       .key = options.reference_model,
                       .spec = spec_of(options, task, model),
                       .has_eagle3_head = !options.decoding.draft.empty(),
                       .records = options.record};
  if (query.key.empty()) {
    query.key = reference_name(options.against.empty() ? options.model : options.against);
    const auto* saved = model.checkpoint.config["_name_or_path"].json().get_ptr<const std::string*>();
    query.model_names = {reference_name(options.model), query.key, saved != nullptr ? *saved : query.key};
  }
  ReferenceCheck reference(query, warnings);
  if (options.max_loss && options.against.empty() && !reference.row())
    refuse_option("--max-loss", "the table has no row yet to measure a loss from", "name the source with --against");
  return reference;
}

TaskPrompts load_prompts(const EvaluateOptions& options, const Task& task, const ModelPair& models,
                         const std::optional<ReferenceCheck>& reference, std::vector<std::string>& warnings) {
  const std::optional<ReferenceRow> row = reference ? reference->row() : std::nullopt;
  QuestionSample sample = sample_questions(task, locate_data(options), options.shots.value_or(task.shots),
                                           options.samples, row ? row->samples : 0);
  warnings.insert(warnings.end(), sample.warnings.begin(), sample.warnings.end());
  if (options.chat) put_through_template(sample.questions, options.system, models.tokenizer_folder());
  const int64_t length = std::min(models.with_shorter_context().context,
                                  options.length > 0 ? options.length : task.max_input + task.max_output);
  if (options.length > length) {
    warnings.push_back(
        fmt::format("--length {} is more than the model's context, so {} is used", options.length, length));
  }
  if (options.samples > sample.available) {
    warnings.push_back(
        fmt::format("the data has only {} of the {} questions asked for", sample.available, options.samples));
  }
  const Checkpoint& checkpoint = models.model.checkpoint;
  if (length < task.max_output + 2) {
    throw Error({.file = checkpoint.folder,
                 .cause = fmt::format("a context of {} tokens leaves no room for a prompt before {}'s {} of output",
                                      length, task.name, task.max_output),
                 .remedy = "use a model with a longer context"});
  }
  TaskPrompts prompts = tokenize_questions(task, std::move(sample), Tokenizer::load(models.tokenizer_folder()), length,
                                           checkpoint.model.vocabulary);
  world().require_alike("questions", prompts.fingerprint());
  if (reference) warn_of_weak_gate(prompts, row, warnings);
  return prompts;
}

std::vector<Gate> task_gates(std::optional<double> max_loss, const std::optional<ReferenceCheck>& reference,
                             int64_t samples, const QuestionScores& scores) {
  std::vector<Gate> gates;
  if (max_loss && !scores.source.empty()) gates.push_back(source_gate(*max_loss, scores));
  if (!reference || !reference->row()) return gates;
  const ReferenceRow& row = *reference->row();
  gates.push_back(row_gate(row, hypothesis_test(row, samples).threshold, reference->row_name(), scores));
  if (max_loss && scores.source.empty()) gates.push_back(row_loss_gate(*max_loss, row, scores));
  return gates;
}

}  // namespace tare
