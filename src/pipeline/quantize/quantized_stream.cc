#include "pipeline/quantize/quantized_stream.h"

#include "pipeline/run/layer_loop.h"

namespace tare {

void QuantizedStream::follow(const WeightSource& floats) {
  floats_ = &floats;
  rounded_ = std::make_unique<RoundedWeights>(plan_, floats);
}

void QuantizedStream::advance_common(Pass& pass) { loop().advance_common(*step_, pass, heartbeat()); }

void QuantizedStream::advance() {
  Weights weights(*rounded_, compute_);
  Pass pass(weights);
  advance_common(pass);
  rounded_->drop_codes();
}

std::vector<Range> QuantizedStream::waves() {
  return loop().waves(*step_, {0, step_->experts->count}, WaveWork::kSolving);
}

void QuantizedStream::for_each_expert(Range wave, const std::function<void(int64_t)>& job,
                                      const std::function<void()>& beside) {
  run_wave(loop().experts(), wave, job, beside);
}

void QuantizedStream::advance(Range experts) {
  Weights weights(*rounded_, compute_);
  Pass pass(weights);
  loop().advance_experts(*step_, experts, pass, heartbeat());
  rounded_->drop_codes();
}

}  // namespace tare
