#include "eval/tasks/prompts.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/lists.h"
#include "base/threads.h"
#include "io/fingerprint.h"

namespace tare {
namespace {

// The four continuations must differ only in their last token, so that one step's logits decide among them.
std::vector<int32_t> letter_tokens(const Tokenizer& tokenizer) {
  std::vector<int32_t> letters;
  const std::vector<int32_t> first = tokenizer.encode("\nAnswer: A");
  for (const char letter : {'A', 'B', 'C', 'D'}) {
    const std::vector<int32_t> tokens = tokenizer.encode(fmt::format("\nAnswer: {}", letter));
    if (tokens.empty() || tokens.size() != first.size() ||
        !std::equal(tokens.begin(), tokens.end() - 1, first.begin()) || contains(letters, tokens.back())) {
      throw Error({.file = tokenizer.file(),
                   .cause = "it does not encode each of the answers A to D as one token",
                   .remedy = "use --protocol trtllm"});
    }
    letters.push_back(tokens.back());
  }
  return letters;
}

}  // namespace

bool fit_prompt(std::vector<int32_t>& tokens, const Tokenizer& tokenizer, int64_t max_tokens, int64_t vocabulary) {
  const std::optional<int32_t> bos = tokenizer.bos();
  if (bos && (tokens.empty() || tokens[0] != *bos)) tokens.insert(tokens.begin(), *bos);
  const int64_t excess = std::ssize(tokens) - max_tokens;
  const auto first = tokens.begin() + (bos ? 1 : 0);
  if (excess > 0) tokens.erase(first, first + excess);
  tokens.shrink_to_fit();
  if (const auto top = std::ranges::max_element(tokens); top != tokens.end() && *top >= vocabulary) {
    throw Error({.file = tokenizer.file(),
                 .cause = fmt::format("it gives the token {}, but the model has only {}", *top, vocabulary),
                 .remedy = "use the model's own tokenizer"});
  }
  return excess > 0;
}

std::string TaskPrompts::fingerprint() const {
  Fingerprint tokens;
  for (const Prompt& prompt : prompts) tokens.add(std::as_bytes(std::span(prompt.tokens)));
  return tokens.hex();
}

TaskPrompts tokenize_questions(const Task& task, QuestionSample sample, const Tokenizer& tokenizer, int64_t length,
                               int64_t vocabulary) {
  TaskPrompts all{task, std::move(sample), tokenizer, length};
  if (task.is_multiple_choice()) {
    all.choices = letter_tokens(tokenizer);
    std::vector<int32_t> checked = all.choices;
    fit_prompt(checked, tokenizer, INT64_MAX, vocabulary);
  }
  const std::vector<Question>& questions = all.sample.questions;
  all.prompts.resize(questions.size());
  std::vector<uint8_t> truncated(questions.size());
  parallel_for(std::ssize(questions), 1, [&](int64_t index, int64_t /*end*/) {
    std::vector<int32_t>& tokens = all.prompts[index].tokens;
    // An answer is appended and dropped again, since the tokens before it may depend on it.
    tokens = tokenizer.encode(questions[index].prompt + (task.is_multiple_choice() ? " A" : ""));
    if (std::ssize(tokens) < 2) {
      throw Error({.file = tokenizer.file(),
                   .cause = "it gives a prompt no tokens",
                   .remedy = "use the model's own tokenizer"});
    }
    if (task.is_multiple_choice()) tokens.pop_back();
    truncated[index] = fit_prompt(tokens, tokenizer, length - task.max_output, vocabulary) ? 1 : 0;
  });
  // The prompts of one MMLU subject start with the same few-shot examples, which are then run only once.
  int64_t group = 0;
  for (size_t index = 0; index < questions.size(); ++index) {
    if (index > 0 && questions[index].subject != questions[index - 1].subject) ++group;
    if (task.is_mmlu() && truncated[index] == 0) all.prompts[index].group = group;
    all.truncated += truncated[index];
  }
  return all;
}

}  // namespace tare
