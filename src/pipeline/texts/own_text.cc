#include "pipeline/texts/own_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/lists.h"
#include "base/message.h"
#include "base/ranks.h"
#include "io/fingerprint.h"
#include "pipeline/estimate/forecast.h"
#include "pipeline/evaluate/text_generator.h"
#include "pipeline/run/steps.h"
#include "pipeline/texts/openings.h"
#include "text/chat/chat_template.h"

namespace tare {
namespace {

// Three passages fill a window of 512 tokens, and each with its opening fits three pages of the KV cache.
constexpr int64_t kPassageLength = 171;
constexpr int64_t kLongestPrompt = kLongestOpening + 1;

}  // namespace

bool OwnText::can_be_written_by(const Model& model) {
  return !model.headless && !model.classifies && model.context >= 2 * kLongestPrompt;
}

OwnText::OwnText(const Checkpoint& source, std::vector<int64_t> lengths, uint64_t seed)
    : source_(source),
      lengths_(std::move(lengths)),
      seed_(seed),
      passage_length_(std::min(kPassageLength, source.model.context - kLongestPrompt)) {
  int64_t next = 0;
  for (const int64_t length : lengths_) {
    // A window starts with a passage, as a chat does, unless that would waste more than an eighth of its tokens.
    if (round_up(next, passage_length_) - next <= length / 8) next = round_up(next, passage_length_);
    starts_.push_back(std::exchange(next, next + length));
  }
  passages_ = divide_up(next, passage_length_);

  // The weights are read once for each token of a batch, so a batch is as large as a modest share of memory allows.
  batch_ = 1;
  const int64_t room = std::clamp(source.inventory.parameter_count() / 2, 768 * kMiB, 8 * kGiB);
  const int64_t most = std::clamp<int64_t>(room / std::max<int64_t>(schedule().state_budget(), 1), 8, 256);
  batch_ = divide_up(passages_, divide_up(passages_, most));
}

Schedule OwnText::schedule() const {
  const std::vector<Prompt> longest(batch_, {std::vector<int32_t>(kLongestPrompt)});
  return {source_.inventory, longest, passage_length_ - 1, batch_};
}

double OwnText::products(DType compute) const {
  // Each of these takes as long as so many products.
  constexpr double kReading = 12;    // A weight or a cached value comes from memory.
  constexpr double kCall = 300000;   // One sequence takes one token through one branch.
  constexpr double kSampling = 100;  // One logit is checked and weighed.
  const auto batch = static_cast<double>(batch_);
  const MatrixSpec head = source_.model.head();
  const double slowness = head_slowness(source_, compute);
  double per_token = (slowness * static_cast<double>(head.rows * head.cols) * (1 + (kReading / batch))) +
                     (kSampling * static_cast<double>(head.rows));
  for (const Step& step : steps_of(source_.model)) {
    const double read = std::min(static_cast<double>(step.stored) / batch, static_cast<double>(step.per_token()));
    per_token += static_cast<double>(step.per_token()) + (kReading * read) + kCall;
  }
  // On average a cache is half full. Its values are F32, and so twice as large as the weights.
  per_token += kReading * static_cast<double>(schedule().state_budget()) / sizeof(float) / batch;
  // Other counts of products leave out the work around them, which this one has.
  return per_token * static_cast<double>(passages_ * passage_length_) / forward_overhead(compute);
}

int64_t OwnText::working_memory(DType compute) const { return generating_memory(source_, {}, schedule(), compute); }

int64_t OwnText::weight_memory(DType compute) const {
  return WeightCache::memory_for_all(source_.model, *source_.weights, compute);
}

bool OwnText::fits(const Resources& resources) const {
  const int64_t working = working_memory(resources.compute);
  const int64_t fixed = fixed_memory(working, source_.inventory);
  const Device* device = current_device();
  if (!resources.budget.covers(fixed) || (device != nullptr && needed_on_device(working) > device->memory))
    return false;
  return weight_memory(resources.compute) <=
         (device != nullptr ? spare_on_device(working) : resources.budget.room_for_weights(fixed));
}

std::string OwnText::fingerprint() const {
  constexpr int kRevision = 1;  // Raise it when the same model and seed would give another text.
  Fingerprint fingerprint;
  fingerprint.add_contents(source_.folder);
  if (const Path file = source_.folder / "tokenizer.json"; is_file(file)) fingerprint.add_file(file);
  if (!source_.merged_adapter.empty()) fingerprint.add(source_.merged_adapter);
  fingerprint.add(
      fmt::format("{} {} {} {}", kRevision, seed_, user_turn_opening(source_.folder), fmt::join(lengths_, ",")));
  return fingerprint.hex();
}

TokenWindows OwnText::write(const Resources& resources, const ProgressSink& sink, const std::string& task) const {
  std::optional<int32_t> bos;
  std::vector<Prompt> openings;
  {
    const Tokenizer tokenizer = Tokenizer::load(source_.folder);
    bos = tokenizer.bos();
    openings = draw_openings(tokenizer, user_turn_opening(source_.folder), source_.model.vocabulary, passages_, seed_);
  }
  const std::vector<Range> batches = world().share_of(cut(passages_, batch_));
  const int64_t first = batches.empty() ? 0 : batches.front().first;
  std::vector<int32_t> own(batches.empty() ? 0 : (batches.back().end() - first) * passage_length_);

  Progress progress(sink, task, static_cast<double>(own.size()));
  const auto keep = [&](size_t index, const Completion& completion) {
    std::vector<int32_t> tokens(openings[index].tokens.begin() + (bos ? 1 : 0), openings[index].tokens.end());
    append(tokens, completion.tokens);
    std::copy_n(tokens.begin(), passage_length_, &own[(index - first) * passage_length_]);
  };
  const Schedule batched = schedule();
  TextGenerator generator(source_, {}, batched, resources, sink);
  for (const Range batch : batches) {
    std::vector<size_t> wanted(batch.count);
    std::iota(wanted.begin(), wanted.end(), batch.first);
    // At a temperature of 1 the text has the model's own distribution. It goes on past any end token.
    generator.generate(openings, wanted,
                       {.max_tokens = passage_length_ - 1,
                        .reach = batched.longest(),
                        .sampling = {.temperature = 1, .seed = seed_},
                        .ends =
                            [&](std::span<const int32_t> /*tokens*/) {
                              progress.advance(1);
                              return false;
                            },
                        .on_completion = keep});
  }
  progress.finish();

  Message sent;
  sent.put(own);
  std::vector<int32_t> all;
  for (std::string& bytes : world().gather(sent.bytes())) {
    Message(std::move(bytes)).take(own);
    append(all, own);
  }
  TokenWindows windows(lengths_.size());
  for (size_t index = 0; index < windows.size(); ++index) {
    if (bos) windows[index] = {*bos};
    append(windows[index], std::span(all).subspan(starts_[index], lengths_[index] - windows[index].size()));
  }
  return windows;
}

}  // namespace tare
