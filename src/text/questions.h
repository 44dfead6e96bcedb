// Reads the MMLU and GSM8K benchmarks as prompts, and scores the answers.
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
  std::string subject;  // GSM8K has no subjects.
  int64_t index;        // This counts from 0 among its file's questions.
  std::string prompt;
  std::string key;  // This is the right answer.
};

struct QuestionSet {
  std::vector<Question> questions;  // They are grouped by subject.
  int64_t available = 0;
  std::vector<std::string> warnings;
};

inline constexpr int64_t kMaxPromptBytes = 512 * kMiB;  // This limits all prompts together.
[[noreturn]] void refuse_long_prompts(const Path& data);

struct QuestionRequest {
  Path data;  // This is a folder or an archive.
  int64_t samples;
  int64_t shots;
  bool harness_style = false;  // This chooses lm-evaluation-harness's MMLU prompts over TensorRT-LLM's.
};

// Each subject gives samples / subjects questions, rounded up, or all that it has.
QuestionSet read_mmlu(const QuestionRequest& request);
// Whether the text, without the white space before it, starts with the letter.
bool is_right_letter(std::string_view text, std::string_view key);

QuestionSet read_gsm8k(const QuestionRequest& request);

struct NumberMarks {
  bool strict;    // The first number after "#### " is right.
  bool flexible;  // The last number in the text is right.
};
NumberMarks mark_number(std::string_view text, std::string_view key);

// Returns the first `count` of 0 to total - 1 after NumPy's legacy shuffle. If total <= count, it returns them all in
// order and draws nothing.
std::vector<int64_t> sample_indices(int64_t total, int64_t count, std::mt19937& random);

}  // namespace tare
