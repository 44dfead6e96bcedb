#include "pipeline/evaluate/eval_run.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/message.h"
#include "base/ranks.h"
#include "base/strings.h"
#include "pipeline/options/option_checks.h"
#include "tare/version.h"

namespace tare {
namespace {

std::map<size_t, Completion> gather_completions(const std::map<size_t, Completion>& own) {
  Message sent;
  for (const auto& [prompt, completion] : own)
    sent.put(prompt, completion.tokens, completion.drafted, completion.accepted);
  std::map<size_t, Completion> all;
  for (std::string& bytes : world().gather(sent.bytes())) {
    for (Message received(std::move(bytes)); !received.is_empty();) {
      size_t prompt = 0;
      received.take(prompt);
      Completion& completion = all[prompt];
      received.take(completion.tokens, completion.drafted, completion.accepted);
    }
  }
  return all;
}

// Estimates the bytes of the prompts and answers. --answers repeats each prompt as text and as ids, in a string that
// doubles as it grows.
int64_t prompt_memory(const TaskPrompts& all, bool lists_answers) {
  constexpr int64_t kPerQuestion = 400;
  int64_t bytes = 0;
  for (size_t index = 0; index < all.prompts.size(); ++index) {
    const int64_t text = kPerQuestion + std::ssize(all.sample.questions[index].prompt) + (16 * all.task.max_output);
    const int64_t tokens = std::ssize(all.prompts[index].tokens);
    bytes += text + (4 * tokens) + (lists_answers ? 2 * (text + (6 * tokens)) : 0);
  }
  return bytes;
}

}  // namespace

EvalRun::EvalRun(const TaskPrompts& prompts, const RunnableModel& model, const EvaluateOptions& options,
                 const Resources& resources)
    : prompts_(prompts),
      model_(model),
      options_(options),
      compute_(resources.compute),
      schedule_(model.checkpoint.inventory, prompts.prompts, prompts.task.max_output, options.batch_size),
      generator_(std::in_place, model.checkpoint, model.decoding, schedule_, resources, options.common.progress,
                 prompt_memory(prompts, !options.answers.empty())),
      grader_(prompts, eos_tokens(model.checkpoint)) {}

// The fingerprint names the journal, so it covers everything that the completions depend on.
std::string EvalRun::fingerprint() const {
  Fingerprint fingerprint;
  const DecodingOptions& decoding = model_.decoding;
  const Sampling sampling = sampling_of(decoding, options_.common.seed);
  fingerprint.add(fmt::format("{} {} {} {} {} {} {} {} {} {} {}", version(), prompts_.task.name, prompts_.task.protocol,
                              dtype_name(compute_), sampling.temperature, sampling.top_p, sampling.seed,
                              decoding.attention_window, options_.length,
                              model_.cache != nullptr ? model_.cache->name : "", lower_case(decoding.speculate)));
  model_.add_to(fingerprint);
  fingerprint.add(decoding.draft);
  if (is_folder(decoding.draft)) fingerprint.add_model(decoding.draft);
  fingerprint.add(prompts_.fingerprint());
  if (world().count() > 1) fingerprint.add(fmt::format("rank {} of {}", world().index(), world().count()));
  return fingerprint.hex();
}

std::map<size_t, Completion> EvalRun::complete_own_share(const std::string& title) {
  const int64_t max_output = prompts_.task.max_output;
  const auto work = [&](size_t index) {
    const Prompt& prompt = prompts_.prompts[index];
    return static_cast<double>(std::ssize(prompt.tokens) - schedule_.shared_tokens(prompt) + max_output);
  };
  std::vector<size_t> wanted;
  double total = 0;
  double done = 0;
  std::map<size_t, Completion> completions = journal_->earlier();
  const Range own = world().share(std::ssize(prompts_.prompts));
  for (auto index = static_cast<size_t>(own.first); std::cmp_less(index, own.end()); ++index) {
    total += work(index);
    if (completions.contains(index)) {
      done += work(index);
    } else {
      wanted.push_back(index);
    }
  }
  Progress progress(options_.common.progress, title, total, done);
  generator_->generate(prompts_.prompts, wanted,
                       {.max_tokens = max_output,
                        .reach = std::max(options_.length, schedule_.longest()),
                        .sampling = sampling_of(model_.decoding, options_.common.seed),
                        .choices = prompts_.choices,
                        .ends = [&](std::span<const int32_t> tokens) { return grader_.is_complete(tokens); },
                        .on_completion =
                            [&](size_t prompt, const Completion& completion) {
                              journal_->add(prompt, completion);
                              completions[prompt] = completion;
                              progress.advance(work(prompt));
                            }});
  progress.finish();
  generator_.reset();  // The next model needs the memory.
  return completions;
}

TaskResults EvalRun::run(std::string_view whose, std::vector<std::string>& warnings) {
  journal_.emplace(fingerprint(), prompts_.prompts.size(), warnings);
  const std::map<size_t, Completion> own = complete_own_share(fmt::format("{}: {}", prompts_.task.name, whose));
  TaskResults results{std::vector<GradedAnswer>(prompts_.prompts.size())};
  for (const auto& [prompt, completion] : gather_completions(own)) {
    results.answers[prompt] = grader_.grade(prompt, completion.tokens);
    results.drafted += completion.drafted;
    results.accepted += completion.accepted;
  }
  results.resumed = world().sum(std::ssize(journal_->earlier()));
  return results;
}

}  // namespace tare
