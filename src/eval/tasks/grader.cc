#include "eval/tasks/grader.h"

#include <algorithm>
#include <array>

namespace tare {
namespace {

// These are the `until` strings of lm-eval's gsm8k task.
constexpr auto kGsm8kStops = std::to_array<std::string_view>({"Question:", "</s>", "<|im_end|>"});

size_t first_stop(std::string_view text) {
  size_t first = std::string_view::npos;
  for (const std::string_view stop : kGsm8kStops) first = std::min(first, text.find(stop));
  return first;
}

}  // namespace

Grader::Grader(const TaskPrompts& prompts, std::vector<int32_t> eos_tokens)
    : prompts_(prompts), detokenizer_(prompts.tokenizer.detokenizer()), eos_tokens_(std::move(eos_tokens)) {
  // A stop string that is a special token decodes to no text, so it has to be matched as a token.
  for (const std::string_view stop : kGsm8kStops) {
    const std::vector<int32_t> tokens = prompts.tokenizer.encode(stop);
    if (!prompts.task.is_mmlu() && tokens.size() == 1) eos_tokens_.push_back(tokens[0]);
  }
}

bool Grader::is_complete(std::span<const int32_t> tokens) const {
  return is_eos(tokens.back()) ||
         (!prompts_.task.is_mmlu() && first_stop(detokenizer_.bytes(tokens)) != std::string_view::npos);
}

GradedAnswer Grader::grade(size_t prompt, std::span<const int32_t> tokens) const {
  std::string text = detokenizer_.text(tokens.first(tokens.size() - (is_eos(tokens.back()) ? 1 : 0)));
  const std::string& key = prompts_.sample.questions[prompt].key;
  if (prompts_.task.is_mmlu()) return {text, is_right_letter(text, key) ? 1.0 : 0.0};
  text = text.substr(0, first_stop(text));
  const NumberMarks number = mark_number(text, key);
  return {text, (number.strict ? 0.5 : 0) + (number.flexible ? 0.5 : 0), number};
}

}  // namespace tare
