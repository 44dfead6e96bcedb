// Takes one batch through a model and back, a branch at a time. The way there keeps each branch's input in a store,
// which may spill, and the way back runs each branch again on a tape (Chen et al. 2016, arXiv:1604.06174).
#pragma once

#include <functional>
#include <vector>

#include "model/tape.h"
#include "pipeline/run/activation_store.h"
#include "pipeline/run/steps.h"

namespace tare {

// Returns what follows the last branch and may be trained: the final norm.
Inventory final_parts(const Model& model);

class BackwardLoop {
 public:
  // No batch may have more than `tokens` tokens, and every block of the model must be taped.
  BackwardLoop(const Model& model, int64_t tokens, DType compute, StoreLimits& limits);

  // Returns what the head reads, which is valid until the next call of either function.
  ConstMatrix forward(const WeightSource& source, const Batch& batch);

  // Each is called once for the final norm, and then for each branch from the last to the first.
  struct Hooks {
    std::function<Gradients(const Inventory& parts)> wanted;  // It gives zeros for the tensors that are trained.
    std::function<void(const Gradients&)> take;               // The branch's weights are not read again after this.
  };
  // Call this after forward(). `seed` adds the loss's gradient by what that returned to the rows that it is given.
  void backward(const WeightSource& source, const Batch& batch, const std::function<void(Matrix)>& seed,
                const Hooks& hooks);

  int64_t tape_bytes() const { return tape_.most_bytes(); }

  // These bound the bytes of the store, of the tape, and of all that the loop holds beside the store and the weights.
  static int64_t store_memory(const Model& model, int64_t tokens);
  static int64_t tape_memory(const Model& model, int64_t tokens);
  static int64_t working_memory(const Model& model, int64_t tokens);

 private:
  // The step after the last branch is the final norm.
  void run(size_t step, Pass& pass, const Batch& batch, Matrix rows) const;

  const Model& model_;
  DType compute_;
  std::vector<Step> steps_;
  std::vector<Batch> slots_;  // The store has one of these for each step's input.
  ActivationStore inputs_;
  Tape tape_;
  Buffer rows_;
  Buffer gradient_;
  Buffer spilled_;
};

}  // namespace tare
