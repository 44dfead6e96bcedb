#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "eval/generator.h"
#include "layouts/checkpoint.h"
#include "pipeline/options/resources.h"

namespace tare {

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
