// Takes calibration text through the source alone, and gives plain GPTQ's Hessians: those of the source's own inputs.
// They do not depend on the format, so one serves every plan that does not transform the branch.
#pragma once

#include <map>
#include <span>
#include <string>

#include "methods/hessian.h"
#include "pipeline/run/layer_loop.h"
#include "plan/plan.h"

namespace tare {

class SourceHessians {
 public:
  SourceHessians(const Checkpoint& source, std::span<const Batch> batches, DType compute, StoreLimits& limits);

  void embed(Pass& pass) { loop_.embed(pass); }
  // The calls below are about the step that was last given here.
  void advance(const Step& step, Pass& pass, Progress& progress);
  // Shows the observer the branch as it runs on other weights.
  void observe(const WeightSource& weights, Observer& observer);

  // A plan's weights for the branch, and the factors that it stores for the site's inputs, if any.
  struct Basis {
    const Plan& plan;
    const WeightSource& floats;
    std::span<const float> pre_scale;
  };

  HessianAccumulator of(const Site& site, const Basis& basis);
  // An expert's Hessian is summed again for each plan, since those of a whole layer would not fit in memory.
  HessianAccumulator of(const Site& site, int64_t expert, const Basis& basis);
  // Call this after the last step.
  HessianAccumulator of_head(const Site& head);

  // Returns the bytes of a branch's Hessians that are kept for all plans.
  static int64_t shared_memory(const Step& step);

 private:
  HessianAccumulator sum(const Site& site, const Basis& basis);

  DType compute_;
  LayerLoop loop_;
  ActivationStore before_;  // This holds the stream as it entered the branch.
  const Step* step_ = nullptr;
  std::map<std::string, HessianAccumulator> shared_;  // The key is Site::unit().
};

}  // namespace tare
