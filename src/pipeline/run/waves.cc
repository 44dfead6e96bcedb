#include "pipeline/run/waves.h"

#include <algorithm>
#include <numeric>

#include "base/threads.h"

namespace tare {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

// With two experts for each thread, the small ones fill the time that the large ones take.
int64_t most_experts() {
  constexpr int kMostStreams = 16;
  if (thread_count() == 1) return 1;
  return current_device() != nullptr ? std::min(thread_count(), kMostStreams) : 2 * thread_count();
}

// An expert that needs more than this has loops that are long enough for several threads.
int64_t most_bytes() { return current_device() != nullptr ? 8 * kGiB : 320 * kMiB * thread_count(); }

// A batch's loops keep four threads busy. A GPU is full with one batch.
int64_t most_batches() { return current_device() != nullptr ? 1 : std::max(thread_count() / 4, 1); }

// For a Hessian, a batch goes through two models and is then held as the operands of the products.
int64_t batch_bytes(const Step& step, int64_t longest, WaveWork work) {
  return kFloatBytes * step.scratch_values(longest) * (work == WaveWork::kSolving ? 4 : 2);
}

// Bounds what one expert holds while it works on so many tokens.
int64_t expert_bytes(const Step& step, int64_t tokens, WaveWork work) {
  constexpr int64_t kGeneratedCode = 4 * kMiB;
  const int64_t width = step.scope.width;
  const int64_t inner = step.experts->expert.width;
  // A pass has the weights, a band of them as it is loaded, and a batch's rows.
  const int64_t pass = (2 * step.per_expert) + (5 * kTokensAtOnce * (width + inner));
  int64_t floats = pass + (tokens * width);
  if (work == WaveWork::kSolving) {
    const int64_t widest = std::max(width, inner);
    floats = std::max(floats, (2 * widest * widest) + (2 * pass) + step.per_expert);
  }
  return kGeneratedCode + (kFloatBytes * floats);
}

}  // namespace

std::vector<Range> batch_waves(const Step& step, int64_t batches, int64_t longest, WaveWork work,
                               const StoreLimits& left) {
  if (batches == 0) return {};
  const int64_t most = std::min(most_batches(), 1 + (left.memory / batch_bytes(step, longest, work)));
  std::vector<Range> waves{{0, 1}};
  for (const Range wave : cut(batches - 1, most)) waves.push_back({wave.first + 1, wave.count});
  return waves;
}

std::vector<Range> expert_waves(const Step& step, const ExpertsPass& routed, Range experts, WaveWork work,
                                const StoreLimits& left) {
  const int64_t room =
      std::min({most_bytes(), left.memory, current_device() != nullptr ? left.device_memory : INT64_MAX});
  std::vector<Range> waves;
  int64_t taken = 0;
  for (int64_t expert = experts.first; expert < experts.end(); ++expert) {
    const int64_t bytes = expert_bytes(step, std::ssize(routed.tokens_of(expert)), work);
    if (waves.empty() || waves.back().count == most_experts() || taken + bytes > room) {
      waves.push_back({expert, 0});
      taken = 0;
    }
    ++waves.back().count;
    taken += bytes;
  }
  return waves;
}

void run_wave(const ExpertsPass& routed, Range wave, const std::function<void(int64_t)>& job,
              const std::function<void()>& beside) {
  std::vector<int64_t> order(wave.count);
  std::iota(order.begin(), order.end(), wave.first);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t expert) { return routed.tokens_of(expert).size(); });
  const int64_t first = beside ? 1 : 0;
  parallel_jobs(first + wave.count, [&](int64_t index) { index < first ? beside() : job(order[index - first]); });
}

int64_t wave_memory(const Model& model, const Workload& workload, WaveWork work) {
  const auto [tokens, longest] = workload;
  if (tokens == 0) return 0;
  const int64_t batches = std::min(most_batches(), divide_up(2 * tokens, kTokensAtOnce));
  int64_t most = 0;
  for (const Step& step : steps_of(model)) {
    most = std::max(most, (batches - 1) * batch_bytes(step, longest, work));
    if (step.experts == nullptr) continue;
    const int64_t count = std::min(step.experts->count, most_experts());
    const int64_t each = expert_bytes(step, 0, work);
    if (count < 2 || 2 * expert_bytes(step, 0, WaveWork::kRunning) > most_bytes()) continue;
    const int64_t outputs = kFloatBytes * step.scope.width * tokens * std::min(count, step.experts->routing.chosen);
    most = std::max(most, std::min((count * each) + outputs, most_bytes()));
  }
  return most;
}

}  // namespace tare
