#pragma once

#include <functional>
#include <span>

#include "base/progress.h"
#include "layouts/checkpoint.h"
#include "pipeline/activation_store.h"

namespace tare {

// Takes every batch through a model, one branch at a time, so that only that branch's weights are ever in memory.
class LayerLoop {
 public:
  // `batches` may be empty, and then nothing is run.
  LayerLoop(const Checkpoint& checkpoint, std::span<const Batch> batches, DType compute, const StoreLimits& limits);

  // The most that it holds besides the store.
  static int64_t working_memory(const Model& model, std::span<const Batch> batches, DType compute);

  // `after_branch` is told what each branch is made of, once the observer has seen all of it.
  void run(Observer* observer, const std::function<void(const Inventory&)>& after_branch, const ProgressSink& sink,
           const std::string& task);

  // After run(): makes the rows what the head reads.
  void finish();
  ConstMatrix final_states(size_t batch);

  const ActivationStore& store() const { return store_; }

 private:
  const Checkpoint& checkpoint_;
  DType compute_;
  ActivationStore store_;
};

}  // namespace tare
