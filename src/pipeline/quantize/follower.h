#pragma once

#include <memory>

#include "pipeline/quantize/quantized_stream.h"
#include "pipeline/quantize/rounded_weights.h"
#include "pipeline/run/layer_loop.h"

namespace tare {

// Takes the calibration text through the quantized model, a branch behind the source, so that each site can be asked to
// make up for the errors before it.
class Follower final : public QuantizedStream {
 public:
  // `leader` runs the source. `pulse` is called often, and may end the job with an exception.
  Follower(const Checkpoint& checkpoint, const Plan& plan, LayerLoop& leader, DType compute, const StoreLimits& limits,
           std::function<void()> pulse);

  // Unless the store is filled otherwise.
  void embed();
  ActivationStore& store() { return loop_.store(); }

  // Before the leader runs the branch.
  void start(const Step& step);
  void follow(const WeightSource& floats) override;
  HessianAccumulator demand_of(const Site& site) override;
  void take(const LayerResult& result) override { rounded().take(result); }
  void advance() override;
  HessianAccumulator demand_of(const Site& site, int64_t expert) override;
  void advance(Range experts) override;

  int64_t spilled_bytes() const {
    return loop_.spilled_bytes() + source_before_.spilled_bytes() + last_inputs_.spilled_bytes();
  }

 private:
  class Gatherer;

  void add_last_outputs(const Site& site, Pass& pass);
  RoundedWeights& rounded() { return *rounded_; }

  const Checkpoint& checkpoint_;
  const Plan& plan_;
  LayerLoop& leader_;
  DType compute_;
  LayerLoop loop_;
  ActivationStore source_before_;  // The leader's rows at the start of the branch.
  // Those of the site that the branch ends with, if it has been solved, which saves running the rest again.
  ActivationStore last_inputs_;
  const Site* last_site_ = nullptr;
  const Step* step_ = nullptr;
  const WeightSource* floats_ = nullptr;
  std::unique_ptr<RoundedWeights> rounded_;
  Progress unseen_;
};

}  // namespace tare
