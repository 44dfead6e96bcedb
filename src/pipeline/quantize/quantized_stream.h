// Text on its way through a model that is being quantized, one branch behind the reference stream, which runs through
// the source model. It gives the solver each site's Hessian, takes the results, and then moves past the branch.
#pragma once

#include <memory>

#include "base/progress.h"
#include "formats/layer_result.h"
#include "methods/hessian.h"
#include "model/inventory.h"
#include "pipeline/quantize/rounded_weights.h"

namespace tare {

class LayerLoop;
class Pass;
struct Step;

// For each branch, the calls come in the order in which they are declared.
class QuantizedStream {
 public:
  QuantizedStream(const Plan& plan, DType compute) : plan_(plan), compute_(compute) {}
  virtual ~QuantizedStream() = default;

  // Call this before the reference stream runs the branch.
  virtual void start(const Step& step) { step_ = &step; }
  // Call this after it, with the branch's weights as they are to be rounded.
  void follow(const WeightSource& floats);
  // The site's own scales, and the results of the sites before it, must have been taken.
  virtual HessianAccumulator hessian_of(const Site& site) = 0;
  void take(const LayerResult& result) { rounded_->take(result); }
  // Runs everything in the branch but its routed experts, once that is rounded.
  void advance();
  // The routed experts then follow in the same way, a wave at a time; see waves.h. Within a wave, hessian_of()
  // and take() may be called from several threads.
  std::vector<Range> waves();
  void for_each_expert(Range wave, const std::function<void(int64_t expert)>& job, const std::function<void()>& beside);
  virtual HessianAccumulator hessian_of(const Site& site, int64_t expert) = 0;
  void advance(Range experts);

 protected:
  virtual LayerLoop& loop() = 0;
  // This reports no progress, and only lets the job be cancelled.
  virtual Progress& heartbeat() = 0;
  virtual void advance_common(Pass& pass);

  const Plan& plan_;
  DType compute_;
  const Step* step_ = nullptr;
  const WeightSource* floats_ = nullptr;
  std::unique_ptr<RoundedWeights> rounded_;
};

}  // namespace tare
