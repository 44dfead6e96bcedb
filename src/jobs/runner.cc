#include "jobs/runner.h"

#include <fmt/format.h>

#include "hub/hub.h"
#include "io/model_files.h"
#include "io/shard_reader.h"
#include "jobs/running.h"
#include "pipeline/estimate/memory.h"
#include "report/summary.h"

namespace tare {
namespace {

constexpr int64_t kFloat = sizeof(float);

// All but the weights that could stay between passes.
int64_t generating_memory(const Checkpoint& checkpoint, const Schedule& schedule, bool speculates, DType compute) {
  const Model& model = checkpoint.model;
  const int64_t logit_rows = schedule.sequences() * (speculates ? Schedule::kMostDrafts + 2 : 1);
  const int64_t tokens = schedule.pass_tokens() + logit_rows;
  constexpr int64_t kBandValues = 5 * kMiB;  // Of the head, as it is read and packed.
  const int64_t rows =
      kFloat * ((tokens * model.stream_width() * (speculates ? 10 : 1)) + ((logit_rows + 6) * model.vocabulary));
  const int64_t states =
      schedule.state_budget() + (speculates ? 2 * schedule.state_budget() / std::ssize(model.layers) : 0);
  constexpr int64_t kPerTokenOfVocabulary = 300;  // In the tokenizer's tables, both ways.
  return working_memory(checkpoint, {tokens, tokens}, compute) + (kPerTokenOfVocabulary * model.vocabulary) + rows +
         states + (5 * kFloat * kBandValues / 2);
}

}  // namespace

Runner::Runner(const Checkpoint& checkpoint, const DecodingOptions& options, const Schedule& schedule,
               const Resources& resources, const ProgressSink& progress, int64_t held)
    : schedule_(schedule),
      decoder_(checkpoint.model, *checkpoint.weights, resources.compute, room_),
      looks_up_drafts_(drafter_of(options) == Drafter::kNgram) {
  if (drafter_of(options) == Drafter::kMtp)
    head_ = open_mtp_head(decoder_, *checkpoint.weights, resources.compute, room_);
  if (!options.draft.empty()) {
    const Path folder = locate_model({options.draft, "", progress});
    const Field config = read_config(folder);
    head_ = open_eagle_head(decoder_, config, draft_weights_.emplace(read_shards(folder)), options.attention_window,
                            resources.compute, room_);
  }
  const int64_t working = generating_memory(checkpoint, schedule, !options.speculate.empty(), resources.compute);
  room_ = resources.budget.room_for_weights(fixed_memory(working + held, checkpoint.inventory));
}

void Runner::generate(std::span<const Prompt> prompts, std::span<const size_t> wanted, Generation generation) {
  generation.looks_up_drafts = looks_up_drafts_;
  generation.head = head_.get();
  generate_all(decoder_, schedule_, prompts, wanted, generation);
}

std::string report_speculation(const DecodingOptions& options, int64_t drafted, int64_t accepted, Json& json) {
  if (options.speculate.empty()) return "";
  const double rate = drafted > 0 ? static_cast<double>(accepted) / static_cast<double>(drafted) : 0;
  json["speculation"] =
      JsonObject{{"kind", lower_case(options.speculate)}, {"drafted", drafted}, {"accepted", accepted}};
  json["acceptance_rate"] = rate;
  return summary_line("speculation", fmt::format("{}: {} of {} drafts accepted ({:.1f}%)",
                                                 lower_case(options.speculate), accepted, drafted, 100 * rate));
}

}  // namespace tare
