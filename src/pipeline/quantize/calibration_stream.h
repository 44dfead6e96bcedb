// Takes the calibration text through the quantized model, so that each site can be solved to make up for the errors of
// the sites before it.
#pragma once

#include <functional>

#include "pipeline/quantize/quantized_stream.h"
#include "pipeline/run/layer_loop.h"

namespace tare {

class CalibrationStream final : public QuantizedStream {
 public:
  // `reference` runs the source model. `beat` is called often, and may cancel the job with an exception.
  CalibrationStream(const Checkpoint& checkpoint, const Plan& plan, LayerLoop& reference, DType compute,
                    StoreLimits& limits, std::function<void()> beat);

  // Fills the store with the embeddings. A resumed run loads it instead.
  void embed();
  ActivationStore& store() { return loop_.store(); }

  void start(const Step& step) override;
  HessianAccumulator hessian_of(const Site& site) override;
  HessianAccumulator hessian_of(const Site& site, int64_t expert) override;
  // Call this last, once the reference stream has been finished.
  HessianAccumulator hessian_of_head(const Site& head);

  int64_t spilled_bytes() const {
    return loop_.spilled_bytes() + source_before_.spilled_bytes() + last_inputs_.spilled_bytes();
  }

 private:
  class HessianBuilder;

  LayerLoop& loop() override { return loop_; }
  Progress& heartbeat() override { return heartbeat_; }
  void advance_common(Pass& pass) override;

  const Checkpoint& checkpoint_;
  LayerLoop& reference_;
  LayerLoop loop_;
  ActivationStore source_before_;  // This holds the reference stream as it entered the branch.
  // This holds the inputs of the branch's last site once that is solved, which saves running the other sites again.
  ActivationStore last_inputs_;
  const Site* last_site_ = nullptr;
  std::function<void()> beat_;  // Unlike heartbeat_, it may be called from any thread.
  Progress heartbeat_;
};

}  // namespace tare
