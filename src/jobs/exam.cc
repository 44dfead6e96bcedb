#include "jobs/exam.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/message.h"
#include "base/ranks.h"
#include "base/strings.h"
#include "io/fingerprint.h"
#include "pipeline/options/option_checks.h"
#include "tare/version.h"

namespace tare {
namespace {

constexpr Syllabus kMmlu{"MMLU", read_mmlu, 14'042, 25};
constexpr Syllabus kGsm8k{"GSM8K", read_gsm8k, 1319, 3};  // The commonest answer, 5, is right 40 times.

constexpr auto kTasks = std::to_array<Task>({
    {"mmlu", kMmlu, "trtllm", 4096, 5, 4094, 2},
    {"mmlu", kMmlu, "lm-eval", kAllSamples, 0, INT32_MAX, 1},
    {"gsm8k", kGsm8k, "trtllm", kAllSamples, 5, 4096, 256},
});

constexpr auto kGsm8kStops = std::to_array<std::string_view>({"Question:", "</s>", "<|im_end|>"});

size_t first_stop(std::string_view text) {
  size_t first = std::string_view::npos;
  for (const std::string_view stop : kGsm8kStops) first = std::min(first, text.find(stop));
  return first;
}

// The four continuations must differ in their last token alone, which then decides among them.
std::vector<int32_t> letter_tokens(const Tokenizer& tokenizer) {
  std::vector<int32_t> letters;
  const std::vector<int32_t> first = tokenizer.encode("\nAnswer: A");
  for (const char letter : {'A', 'B', 'C', 'D'}) {
    const std::vector<int32_t> tokens = tokenizer.encode(fmt::format("\nAnswer: {}", letter));
    if (tokens.empty() || tokens.size() != first.size() ||
        !std::equal(tokens.begin(), tokens.end() - 1, first.begin()) ||
        std::ranges::count(letters, tokens.back()) > 0) {
      throw Error({.file = tokenizer.file(),
                   .cause = "it does not end the four answers with a token each",
                   .remedy = "use --protocol trtllm"});
    }
    letters.push_back(tokens.back());
  }
  return letters;
}

std::map<size_t, Completion> with_other_ranks(const std::map<size_t, Completion>& own) {
  Message sent;
  for (const auto& [prompt, completion] : own)
    sent.put(prompt, completion.tokens, completion.drafted, completion.accepted);
  std::map<size_t, Completion> all;
  for (std::string& bytes : world().gather(sent.bytes())) {
    for (Message parcel(std::move(bytes)); !parcel.is_empty();) {
      size_t prompt = 0;
      parcel.take(prompt);
      Completion& completion = all[prompt];
      parcel.take(completion.tokens, completion.drafted, completion.accepted);
    }
  }
  return all;
}

// A listed answer repeats its prompt as text and as ids, in a string that doubles as it grows.
int64_t memory_of(const TokenizedQuestions& paper, bool is_listed) {
  constexpr int64_t kPerQuestion = 400;
  int64_t bytes = 0;
  for (size_t index = 0; index < paper.prompts.size(); ++index) {
    const int64_t text = kPerQuestion + std::ssize(paper.set.questions[index].prompt) + (16 * paper.task.max_output);
    const int64_t tokens = std::ssize(paper.prompts[index].tokens);
    bytes += text + (4 * tokens) + (is_listed ? 2 * (text + (6 * tokens)) : 0);
  }
  return bytes;
}

}  // namespace

const Task* find_task(const EvaluateOptions& options) {
  std::vector<std::string> protocols;
  for (const Task& task : kTasks) {
    if (task.name != lower_case(options.task)) continue;
    if (options.protocol.empty() || task.protocol == lower_case(options.protocol)) return &task;
    protocols.emplace_back(task.protocol);
  }
  if (!protocols.empty()) refuse_choice("--protocol", options.protocol, comma_list(protocols));
  return nullptr;
}

TokenizedQuestions make_paper(const Task& task, QuestionSet set, const Tokenizer& tokenizer, int64_t length,
                              const Checkpoint& checkpoint) {
  TokenizedQuestions paper{task, std::move(set), tokenizer};
  if (length < task.max_output + 2) {
    throw Error({.file = checkpoint.folder,
                 .cause = fmt::format("a context of {} tokens leaves no room for a prompt before {}'s {} of output",
                                      length, task.name, task.max_output),
                 .remedy = "use a model with a longer context"});
  }
  if (task.chooses_letter()) {
    paper.letters = letter_tokens(tokenizer);
    std::vector<int32_t> checked = paper.letters;
    finish_prompt(checked, tokenizer, INT64_MAX, checkpoint);
  }
  const std::vector<Question>& questions = paper.set.questions;
  paper.prompts.resize(questions.size());
  std::vector<uint8_t> truncated(questions.size());
  parallel_for(std::ssize(questions), 1, [&](int64_t index, int64_t /*end*/) {
    std::vector<int32_t>& tokens = paper.prompts[index].tokens;
    tokens = tokenizer.encode(questions[index].prompt + (task.chooses_letter() ? " A" : ""));
    if (std::ssize(tokens) < 2)
      throw Error({.file = tokenizer.file(),
                   .cause = "it gives a prompt no tokens",
                   .remedy = "use the model's own tokenizer"});
    if (task.chooses_letter()) tokens.pop_back();
    truncated[index] = finish_prompt(tokens, tokenizer, length - task.max_output, checkpoint) ? 1 : 0;
  });
  int64_t group = 0;
  for (size_t index = 0; index < questions.size(); ++index) {
    if (index > 0 && questions[index].subject != questions[index - 1].subject) ++group;
    if (task.is_mmlu() && truncated[index] == 0) paper.prompts[index].group = group;
    paper.truncated += truncated[index];
  }
  return paper;
}

Exam::Exam(const TokenizedQuestions& paper, const RunnableModel& model, const DecodingOptions& decoding,
           const EvaluateOptions& options, const Resources& resources)
    : paper_(paper),
      model_(model),
      decoding_(decoding),
      options_(options),
      compute_(resources.compute),
      schedule_(model.checkpoint.inventory, paper.prompts, paper.task.max_output, options.batch_size),
      runner_(std::make_unique<Runner>(model.checkpoint, decoding, schedule_, resources, options.common.progress,
                                       memory_of(paper, !options.answers.empty()))),
      detokenizer_(paper.tokenizer.detokenizer()),
      ends_(end_tokens(model.checkpoint)),
      answers_(paper.prompts.size()) {
  // As special tokens they leave no text.
  for (const std::string_view stop : kGsm8kStops) {
    const std::vector<int32_t> tokens = paper.tokenizer.encode(stop);
    if (!paper.task.is_mmlu() && tokens.size() == 1) ends_.push_back(tokens[0]);
  }
}

std::string TokenizedQuestions::fingerprint() const {
  Fingerprint tokens;
  for (const Prompt& prompt : prompts) tokens.add(std::as_bytes(std::span(prompt.tokens)));
  return tokens.hex();
}

std::string Exam::fingerprint() const {
  Fingerprint fingerprint;
  const Sampling sampling = sampling_of(decoding_, options_.common.seed);
  fingerprint.add(fmt::format("{} {} {} {} {} {} {} {} {} {} {}", version(), paper_.task.name, paper_.task.protocol,
                              dtype_name(compute_), sampling.temperature, sampling.top_p, sampling.seed,
                              decoding_.attention_window, options_.length,
                              model_.cache != nullptr ? model_.cache->name : "", lower_case(decoding_.speculate)));
  for (const std::string& change : model_.engine_changes) fingerprint.add(model_.engine + change);
  fingerprint.add_model(model_.checkpoint.folder);
  fingerprint.add(decoding_.draft);
  if (is_folder(decoding_.draft)) fingerprint.add_model(decoding_.draft);
  fingerprint.add(paper_.fingerprint());
  if (world().count() > 1) fingerprint.add(fmt::format("rank {} of {}", world().index(), world().count()));
  return fingerprint.hex();
}

bool Exam::is_end(int32_t token) const { return std::ranges::count(ends_, token) > 0; }

void Exam::note(size_t prompt, const Completion& completion) {
  drafted_ += completion.drafted;
  accepted_ += completion.accepted;
  Reply& answer = answers_[prompt];
  answer.text = detokenizer_.text(
      std::span(completion.tokens).first(completion.tokens.size() - (is_end(completion.tokens.back()) ? 1 : 0)));
  const std::string& key = paper_.set.questions[prompt].key;
  if (paper_.task.is_mmlu()) {
    answer.mark = is_right_letter(answer.text, key) ? 1 : 0;
    return;
  }
  answer.text = answer.text.substr(0, first_stop(answer.text));
  answer.number = mark_number(answer.text, key);
  answer.mark = (answer.number.strict ? 0.5 : 0) + (answer.number.flexible ? 0.5 : 0);
}

void Exam::take(const std::string& title, std::vector<std::string>& warnings) {
  journal_ = std::make_unique<Journal>(fingerprint(), answers_.size(), warnings);
  const auto work = [&](size_t index) {
    const Prompt& prompt = paper_.prompts[index];
    return static_cast<double>(std::ssize(prompt.tokens) - schedule_.shared_tokens(prompt) + paper_.task.max_output);
  };
  std::vector<size_t> wanted;
  double total = 0;
  double done = 0;
  std::map<size_t, Completion> completions = journal_->earlier();
  const Range own = world().share(std::ssize(answers_));
  for (auto index = static_cast<size_t>(own.first); std::cmp_less(index, own.end()); ++index) {
    total += work(index);
    if (completions.contains(index)) {
      done += work(index);
    } else {
      wanted.push_back(index);
    }
  }
  Progress progress(options_.common.progress, title, total, done);
  runner_->generate(
      paper_.prompts, wanted,
      {.max_tokens = paper_.task.max_output,
       .reach = std::max(options_.length, schedule_.longest()),
       .sampling = sampling_of(decoding_, options_.common.seed),
       .choices = paper_.letters,
       .ends =
           [&](std::span<const int32_t> tokens) {
             return is_end(tokens.back()) ||
                    (!paper_.task.is_mmlu() && first_stop(detokenizer_.bytes(tokens)) != std::string_view::npos);
           },
       .on_completion =
           [&](size_t prompt, const Completion& completion) {
             journal_->add(prompt, completion);
             completions[prompt] = completion;
             progress.advance(work(prompt));
           }});
  progress.finish();
  runner_.reset();
  for (const auto& [prompt, completion] : with_other_ranks(completions)) note(prompt, completion);
  resumed_ = world().sum(std::ssize(journal_->earlier()));
}

std::vector<double> Exam::marks() const {
  std::vector<double> marks(answers_.size());
  std::ranges::transform(answers_, marks.begin(), &Reply::mark);
  return marks;
}

}  // namespace tare
