// MMLU and GSM8K, as prompts.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "base/sizes.h"

namespace tare {

struct Question {
  std::string subject;  // Empty where there are none.
  int64_t index;        // Among its file's questions, from 0.
  std::string prompt;
  std::string key;  // The right answer.
};

struct QuestionSet {
  std::vector<Question> questions;  // By subject.
  int64_t available = 0;
  std::vector<std::string> warnings;
};

inline constexpr int64_t kMaxPromptBytes = 512 * kMiB;  // Of them all.
[[noreturn]] void refuse_long_prompts(const Path& data);

struct QuestionRequest {
  Path data;  // A folder or an archive.
  int64_t samples;
  int64_t shots;
  bool harness_style = false;  // lm-evaluation-harness's MMLU prompts, not TensorRT-LLM's.
};

// Each subject gives samples / subjects questions, rounded up, or all that it has.
QuestionSet read_mmlu(const QuestionRequest& request);
// Whether the text, without the white space before it, starts with the letter.
bool is_right_letter(std::string_view text, std::string_view key);

QuestionSet read_gsm8k(const QuestionRequest& request);

struct NumberMarks {
  bool strict;    // The first number after "#### " is right.
  bool flexible;  // The last number is.
};
NumberMarks mark_number(std::string_view text, std::string_view key);

// The first `count` of 0 to total - 1, as NumPy's legacy shuffle leaves them. With no more than that it draws nothing.
std::vector<int64_t> sample_indices(int64_t total, int64_t count, std::mt19937& random);

}  // namespace tare
