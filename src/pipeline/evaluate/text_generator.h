// Generates with a checkpoint and its draft head, keeping as many weights in memory as the budget allows.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "eval/generator.h"
#include "layouts/checkpoint.h"
#include "pipeline/options/resources.h"

namespace tare {

// Estimates the bytes that generation needs, apart from the weights that may stay in memory between passes.
int64_t generating_memory(const Checkpoint& checkpoint, const DecodingOptions& options, const Schedule& schedule,
                          DType compute);

class TextGenerator {
 public:
  // `held` is the bytes that the caller's prompts and results take.
  TextGenerator(const Checkpoint& checkpoint, const DecodingOptions& options, const Schedule& schedule,
                const Resources& resources, const ProgressSink& progress, int64_t held = 0);

  // This is generate_all, with the speculative decoding that the options ask for.
  void generate(std::span<const Prompt> prompts, std::span<const size_t> wanted, Generation generation);
  bool keeps_all_weights() const { return decoder_.keeps_all_weights(); }

 private:
  const Schedule& schedule_;
  int64_t room_ = 0;  // The decoder and the head share these bytes for weights that stay between passes.
  Decoder decoder_;
  bool looks_up_drafts_;
  std::optional<StoredWeights> draft_weights_;
  std::unique_ptr<DraftHead> head_;
};

}  // namespace tare
