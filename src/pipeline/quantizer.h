#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "formats/layer_result.h"
#include "methods/statistics.h"
#include "model/pass.h"
#include "plan/plan.h"

namespace tare {

struct LayerError {
  std::string module;
  double relative = 0;  // |quantized - source| / |source|, over the weights.
};

// Carries a plan out: observes each branch as the layer loop runs it, then rounds it and hands the results on.
class Quantizer final : public Observer {
 public:
  Quantizer(const Plan& plan, const WeightSource& source, ResultSink sink);

  void see_input(const Site& site, ConstMatrix rows) override;
  void see_cache(const CacheSpec& cache, ConstMatrix keys, ConstMatrix values) override;

  // A scale for which nothing was seen is 1.
  void finish_branch(const Inventory& parts);

  const std::vector<LayerError>& errors() const { return errors_; }

 private:
  struct CachePeaks {
    Peak keys;
    Peak values;
  };

  void round_weights(const Site& site, const Format& format);

  const Plan& plan_;
  const WeightSource& source_;
  ResultSink sink_;
  std::unordered_map<std::string, Peak> inputs_;  // By the module of a site's first linear.
  std::unordered_map<std::string, CachePeaks> caches_;
  std::vector<LayerError> errors_;
  Buffer band_;
  QuantizedTensor codes_;
};

}  // namespace tare
