#pragma once

#include "methods/solver.h"
#include "pipeline/layer_loop.h"
#include "pipeline/rounded_weights.h"

namespace tare {

// Takes the calibration text through the quantized model, a branch behind the source, so that each site can be asked to
// make up for the errors before it.
class Follower {
 public:
  // `leader` runs the source.
  Follower(const Checkpoint& checkpoint, const Plan& plan, LayerLoop& leader, DType compute, const StoreLimits& limits);

  // Before the leader runs the branch.
  void start(const Step& step);
  // Then for each site in turn, with the results of those before it taken.
  Demand demand_of(const Site& site);
  void take(const LayerResult& result) { rounded_.take(result); }
  // Once the whole branch is rounded.
  void advance();

  int64_t spilled_bytes() const { return loop_.spilled_bytes() + source_before_.spilled_bytes(); }

 private:
  const Checkpoint& checkpoint_;
  LayerLoop& leader_;
  DType compute_;
  RoundedWeights rounded_;
  LayerLoop loop_;
  ActivationStore source_before_;  // The leader's stream at the start of the branch.
  const Step* step_ = nullptr;
};

}  // namespace tare
