#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "base/progress.h"
#include "formats/layer_result.h"
#include "methods/statistics.h"
#include "model/pass.h"
#include "plan/plan.h"

namespace tare {

struct LayerError {
  std::string module;
  double relative = 0;  // |quantized - source| / |source|, over the weights.
};

struct ExpertTokens {
  std::string module;
  std::vector<int64_t> tokens;
};

// Carries a plan out: observes each branch as the layer loop runs it, then rounds it and hands the results on.
class Quantizer final : public Observer {
 public:
  Quantizer(const Plan& plan, const WeightSource& source, ResultSink sink);

  void see_input(const Site& site, ConstMatrix rows) override;
  void see_cache(const CacheSpec& cache, ConstMatrix keys, ConstMatrix values) override;
  void see_routed(const std::string& experts_module, int64_t expert, int64_t tokens) override;

  // For a branch that has been observed, or for a whole model that has not. A scale for which nothing was seen is 1.
  void finish(const Inventory& parts, const ProgressSink& progress_sink = nullptr);

  const std::vector<LayerError>& errors() const { return errors_; }
  const std::vector<ExpertTokens>& expert_tokens() const { return expert_tokens_; }

 private:
  struct CachePeaks {
    Peak keys;
    Peak values;
  };

  void round_weights(const Site& site, const Format& format);

  const Plan& plan_;
  const WeightSource& source_;
  ResultSink sink_;
  std::unordered_map<std::string, Peak> inputs_;
  std::unordered_map<std::string, CachePeaks> caches_;
  std::unordered_map<std::string, std::vector<int64_t>> routed_;
  std::vector<LayerError> errors_;
  std::vector<ExpertTokens> expert_tokens_;
  Buffer band_;
  QuantizedTensor codes_;
};

}  // namespace tare
