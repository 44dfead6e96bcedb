// Takes every batch through a model, one branch at a time and within that a few experts at a time, so that only those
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
#include "pipeline/run/waves.h"

namespace tare {

class LayerLoop {
 public:
  LayerLoop(const Checkpoint& checkpoint, std::span<const Batch> batches, DType compute, StoreLimits& limits);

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
  // Calls work(batch, pass) for each selected batch, in waves, and after a wave done(batch) for each in order. Each
  // batch of a wave has a pass of its own, on the weights of the given one.
  void for_each_batch(const Step& step, Pass& pass, const std::function<void(size_t batch, Pass&)>& work,
                      const std::function<void(size_t batch)>& done = nullptr);
  std::vector<Range> waves(const Step& step, WaveWork work) const {
    return batch_waves(step, std::ssize(selected_), longest_batch_, work, limits_);
  }
  // These describe the mixture of experts that was routed last.
  const ExpertsPass& experts() const { return *experts_; }
  std::vector<Range> waves(const Step& step, Range experts, WaveWork work) const {
    return expert_waves(step, *experts_, experts, work, limits_);
  }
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

  int64_t spilled_bytes() const { return stream_.spilled_bytes() + expert_inputs_.spilled_bytes(); }

 private:
  void run_branch(const Step& step, Pass& pass, Progress& progress);
  using ExpertOutputs = std::function<void(std::span<const int64_t> tokens, ConstMatrix rows)>;
  // These return what each expert has shown to a fork of the observer, if there is one.
  std::unique_ptr<Observer> run_expert(int64_t expert, Pass& pass, const Observer* observer,
                                       const ExpertOutputs& take) const;
  std::vector<std::unique_ptr<Observer>> run_side_by_side(Range wave, int64_t width, Pass& pass,
                                                          const ExpertOutputs& take) const;
  void route(const Step& step, Pass& pass, Progress& progress);

  const Checkpoint& checkpoint_;
  DType compute_;
  StoreLimits& limits_;
  ActivationStore stream_;
  ActivationStore expert_inputs_;  // These are kept apart, since each expert adds to the stream as it finishes.
  std::optional<ExpertsPass> experts_;
  std::vector<size_t> selected_;
  int64_t longest_batch_;
};

}  // namespace tare
