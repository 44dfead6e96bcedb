// A checkpoint as `eval` and `generate` run it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/generator.h"
#include "jobs/setup.h"
#include "layouts/checkpoint.h"
#include "text/tokenizer.h"

namespace tare {

// The checks that need no model.
void check_decoding(const DecodingOptions& options);
Sampling sampling_of(const DecodingOptions& options, uint64_t seed);

struct RunnableModel {
  Checkpoint checkpoint;
  const CacheScheme* cache;  // The one that it runs with; null for floats.
};

// With the options' attention window and KV cache.
RunnableModel open_runnable(const ModelRequest& request, const DecodingOptions& options,
                            std::vector<std::string>& warnings);

// The tokens that end a text, by its config files.
std::vector<int32_t> end_tokens(const Checkpoint& checkpoint);

// Puts any BOS first. Past `most` tokens, those after it are dropped from the left, and the result is true.
bool finish_prompt(std::vector<int32_t>& tokens, const Tokenizer& tokenizer, int64_t most,
                   const Checkpoint& checkpoint);

// A model in as much memory as it may have, with what drafts for it.
class Runner {
 public:
  // `held` is the memory of the caller's prompts and results.
  Runner(const Checkpoint& checkpoint, const DecodingOptions& options, const Schedule& schedule,
         const Resources& resources, const ProgressSink& progress, int64_t held = 0);

  // Adds the speculation.
  void generate(std::span<const Prompt> prompts, std::span<const size_t> wanted, Generation generation);
  bool keeps_all_weights() const { return decoder_.keeps_all_weights(); }

 private:
  const Schedule& schedule_;
  int64_t room_ = 0;
  Decoder decoder_;
  bool looks_up_drafts_;
  std::optional<StoredWeights> draft_weights_;
  std::unique_ptr<DraftHead> head_;
};

// Adds the counts and their ratio to the JSON, and gives a line of the summary. Nothing without speculation.
std::string report_speculation(const DecodingOptions& options, int64_t drafted, int64_t accepted, Json& json);

}  // namespace tare
