#pragma once

#include <functional>
#include <span>
#include <string>

#include "base/progress.h"
#include "eval/metrics.h"
#include "layouts/checkpoint.h"
#include "pipeline/run/activation_store.h"
#include "pipeline/run/steps.h"

namespace tare {

// Takes every batch through a model, one branch at a time and within that one expert at a time, so that only those
// weights are ever in memory.
class LayerLoop {
 public:
  LayerLoop(const Checkpoint& checkpoint, std::span<const Batch> batches, DType compute, const StoreLimits& limits);

  struct Hooks {
    Observer* observer = nullptr;
    const WeightSource* weights = nullptr;  // Null for the checkpoint's own.
    std::function<void(const Step&)> before_branch;
    std::function<void(const Step&)> after_branch;  // The observer has then seen all of it.
    int64_t first_layer = 0;                        // If not 0, the store already holds what enters this one.
  };

  void run(const Hooks& hooks, const ProgressSink& sink, const std::string& task);

  // What run() is made of.
  void embed(Pass& pass);
  void advance(const Step& step, Pass& pass, Progress& progress);
  // What advance() is made of for a mixture of experts. Routing adds the shared expert's part.
  void route(const Step& step, Pass& pass, Progress& progress);
  void run_expert(const Step& step, int64_t expert, Pass& pass, Progress& progress);
  std::span<const Choice> choices_of(int64_t expert) const { return assignments_.at(expert); }
  // Of the tokens that were routed.
  void gather_expert_inputs(std::span<const Choice> choices, Matrix rows) const;

  // From here on, only these batches are advanced and finished.
  void select(std::vector<size_t> batches) { selected_ = std::move(batches); }
  ActivationStore& store() { return stream_; }

  std::span<const Batch> batches() const { return stream_.batches(); }
  // Valid until the next call.
  ConstMatrix stream(size_t batch) { return stream_.read(batch).with_cols({0, checkpoint_.model.width}); }

  // After run(): makes the rows what the head reads.
  void finish();
  ConstMatrix final_states(size_t batch);
  // Calls finish(). The result is valid while this is.
  FinalStates finish_for_head();

  // Of the activations.
  int64_t memory() const { return stream_.memory() + expert_inputs_.memory(); }
  int64_t spilled_bytes() const { return stream_.spilled_bytes() + expert_inputs_.spilled_bytes(); }

 private:
  void run_branch(const Step& step, Pass& pass, Progress& progress);

  const Checkpoint& checkpoint_;
  DType compute_;
  ActivationStore stream_;
  ActivationStore expert_inputs_;  // Kept apart, since each expert adds to the stream as it finishes.
  Assignments assignments_;
  std::vector<size_t> selected_;
};

}  // namespace tare
