#include "pipeline/evaluate/text_generator.h"

#include "hub/hub.h"
#include "io/model_files.h"
#include "io/shard_reader.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/options/option_checks.h"

namespace tare {
int64_t generating_memory(const Checkpoint& checkpoint, const DecodingOptions& options, const Schedule& schedule,
                          DType compute) {
  const bool speculates = !options.speculate.empty();
  constexpr int64_t kFloat = sizeof(float);
  const Model& model = checkpoint.model;
  const int64_t logit_rows = schedule.sequences() * (speculates ? Schedule::kMostDrafts + 2 : 1);
  const int64_t tokens = schedule.pass_tokens() + logit_rows;
  constexpr int64_t kBandValues = 5 * kMiB;  // The LM head is read and packed in bands of this size.
  const int64_t rows =
      kFloat * ((tokens * model.stream_width() * (speculates ? 10 : 1)) + ((logit_rows + 6) * model.vocabulary));
  const int64_t states =
      schedule.state_budget() + (speculates ? 2 * schedule.state_budget() / std::ssize(model.layers) : 0);
  constexpr int64_t kPerTokenOfVocabulary = 300;  // The tokenizer's tables take this, for both directions.
  return working_memory(checkpoint, {tokens, tokens}, compute) + (kPerTokenOfVocabulary * model.vocabulary) + rows +
         states + (5 * kFloat * kBandValues / 2);
}

TextGenerator::TextGenerator(const Checkpoint& checkpoint, const DecodingOptions& options, const Schedule& schedule,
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
  const int64_t working = generating_memory(checkpoint, options, schedule, resources.compute);
  room_ = resources.budget.room_for_weights(fixed_memory(working + held, checkpoint.inventory));
  if (current_device() != nullptr) room_ = spare_on_device(working);
}

void TextGenerator::generate(std::span<const Prompt> prompts, std::span<const size_t> wanted, Generation generation) {
  generation.looks_up_drafts = looks_up_drafts_;
  generation.head = head_.get();
  generate_all(decoder_, schedule_, prompts, wanted, generation);
}

}  // namespace tare
