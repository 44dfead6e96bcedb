#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/progress.h"
#include "layouts/checkpoint.h"
#include "pipeline/activation_store.h"
#include "pipeline/steps.h"

namespace tare {

// Takes every batch through a model, one branch at a time and within that one expert at a time, so that only those
// weights are ever in memory.
class LayerLoop {
 public:
  LayerLoop(const Checkpoint& checkpoint, std::span<const Batch> batches, DType compute, const StoreLimits& limits);

  struct Hooks {
    Observer* observer = nullptr;
    std::function<void(const Step&)> before_branch;
    std::function<void(const Step&)> after_branch;  // The observer has then seen all of it.
  };

  void run(const Hooks& hooks, const ProgressSink& sink, const std::string& task);

  // What run() is made of.
  void embed(Pass& pass);
  void advance(const Step& step, Pass& pass, Progress& progress);

  std::span<const Batch> batches() const { return stream_.batches(); }
  // Valid until the next call.
  ConstMatrix stream(size_t batch) { return stream_.read(batch).with_cols({0, checkpoint_.model.width}); }

  // After run(): makes the rows what the head reads.
  void finish();
  ConstMatrix final_states(size_t batch);

  // Of the activations.
  int64_t memory() const { return stream_.memory() + (expert_inputs_ ? expert_inputs_->memory() : 0); }
  int64_t spilled_bytes() const {
    return stream_.spilled_bytes() + (expert_inputs_ ? expert_inputs_->spilled_bytes() : 0);
  }

 private:
  void run_branch(const Step& step, Pass& pass, Progress& progress);
  void run_experts(const Step& step, ActivationStore& inputs, Pass& pass, Progress& progress);

  const Checkpoint& checkpoint_;
  DType compute_;
  ActivationStore stream_;
  std::optional<ActivationStore> expert_inputs_;  // Kept apart, since each expert adds to the stream as it finishes.
};

}  // namespace tare
