#include "eval/tasks/task.h"

#include <array>

#include "base/option_errors.h"
#include "base/strings.h"
#include "tare/tare.h"

namespace tare {
namespace {

// Hendrycks et al., 2020, arXiv:2009.03300.
constexpr Benchmark kMmlu{"MMLU", read_mmlu, 14'042, 25};
// Cobbe et al., 2021, arXiv:2110.14168. Chance is 3% because the commonest answer, 5, is right 40 times.
constexpr Benchmark kGsm8k{"GSM8K", read_gsm8k, 1319, 3};

constexpr auto kTasks = std::to_array<Task>({
    {"mmlu", kMmlu, "trtllm", 4096, 5, 4094, 2},
    {"mmlu", kMmlu, "lm-eval", kAllSamples, 0, INT32_MAX, 1},
    {"gsm8k", kGsm8k, "trtllm", kAllSamples, 5, 4096, 256},
});

}  // namespace

const Task* find_task(const std::string& name, const std::string& protocol) {
  const std::string wanted = lower_case(name);
  std::vector<std::string> protocols;
  for (const Task& task : kTasks) {
    if (task.name != wanted) continue;
    if (protocol.empty() || task.protocol == lower_case(protocol)) return &task;
    protocols.emplace_back(task.protocol);
  }
  if (!protocols.empty()) refuse_choice("--protocol", protocol, comma_list(protocols));
  if (wanted != "perplexity" && wanted != "kl") refuse_choice("--task", name, "perplexity, kl, mmlu, gsm8k");
  return nullptr;
}

QuestionSample sample_questions(const Task& task, const Path& data, int64_t shots, int64_t samples,
                                int64_t row_samples) {
  int64_t count = samples != 0 ? samples : row_samples;
  if (count == 0) count = task.samples;
  QuestionRequest request{data, count == kAllSamples ? INT32_MAX : count, shots, task.is_multiple_choice()};
  QuestionSet set = task.benchmark.read(request);
  // A row for the whole set means every question, which equal shares of subjects of unequal size would not give.
  if (samples == 0 && row_samples == set.available) {
    request.samples = INT32_MAX;
    set = task.benchmark.read(request);
  }
  if (request.samples >= set.available && std::ssize(set.questions) == set.available) request.samples = set.available;
  return {std::move(set), shots, request.samples};
}

}  // namespace tare
