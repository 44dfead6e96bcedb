// Takes every batch through a model, one branch at a time and within that one expert at a time, so that only those
// weights are ever in memory.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/progress.h"
#include "eval/metrics.h"
#include "layouts/checkpoint.h"
#include "model/pass.h"
#include "pipeline/run/activation_store.h"
#include "pipeline/run/steps.h"

namespace tare {

class LayerLoop {
 public:
  LayerLoop(const Checkpoint& checkpoint, std::span<const Batch> batches, DType compute, const StoreLimits& limits);

  struct Hooks {
    Observer* observer = nullptr;
    const WeightSource* weights = nullptr;  // If this is null, the checkpoint's own weights are used.
    std::function<void(const Step&)> before_branch;
    std::function<void(const Step&)> after_branch;  // When this is called, the observer has seen the whole branch.
    int64_t first_layer = 0;                        // If not 0, the store already holds this layer's inputs.
  };

  void run(const Hooks& hooks, const ProgressSink& sink, const std::string& task);

  // Callers that choose their own weights for each branch use these in place of run().
  void embed(Pass& pass);
  void advance(const Step& step, Pass& pass, Progress& progress);
  // These are the two halves of advance(). The first runs everything in the branch but its routed experts.
  void advance_common(const Step& step, Pass& pass, Progress& progress);
  void advance_experts(const Step& step, Range experts, Pass& pass, Progress& progress);
  // These describe the mixture of experts that was routed last.
  const ExpertsPass& experts() const { return *experts_; }
  const ActivationStore& expert_inputs() const { return expert_inputs_; }

  // From here on, only these batches are advanced and finished.
  void select(std::vector<size_t> batches) { selected_ = std::move(batches); }
  ActivationStore& store() { return stream_; }

  std::span<const Batch> batches() const { return stream_.batches(); }
  // See ActivationStore::read for `scratch`.
  ConstMatrix stream(size_t batch, Buffer& scratch) const {
    return stream_.read(batch, scratch).with_cols({0, checkpoint_.model.width});
  }

  // Call this after run(). It replaces the rows by what the head reads.
  void finish();
  ConstMatrix final_states(size_t batch, Buffer& scratch) const;
  // Calls finish(). The result is valid for as long as the loop is.
  FinalStates finish_for_head();

  const StoreLimits& rest() const { return expert_inputs_.rest(); }  // See ActivationStore::rest.
  int64_t spilled_bytes() const { return stream_.spilled_bytes() + expert_inputs_.spilled_bytes(); }

 private:
  void run_branch(const Step& step, Pass& pass, Progress& progress);
  void route(const Step& step, Pass& pass, Progress& progress);

  const Checkpoint& checkpoint_;
  DType compute_;
  ActivationStore stream_;
  ActivationStore expert_inputs_;  // These are kept apart, since each expert adds to the stream as it finishes.
  std::optional<ExpertsPass> experts_;
  std::vector<size_t> selected_;
};

}  // namespace tare
