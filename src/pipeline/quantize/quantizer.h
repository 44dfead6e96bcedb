#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/progress.h"
#include "pipeline/quantize/quantized_stream.h"
#include "pipeline/quantize/site_rounder.h"
#include "pipeline/resume/resume.h"
#include "transforms/rearranged_weights.h"

namespace tare {

// A Hessian from fewer says too little.
inline constexpr int64_t kFewestTokens = 32;

// Carries a plan out: once a branch has been observed, transforms it, rounds it and hands the results on.
// Of several ranks, each hands on a part, and records only that.
class Quantizer {
 public:
  Quantizer(const Plan& plan, const Subject& subject, ResultSink sink);

  // Before a branch is run on weights() and observed.
  void start(const Inventory& parts);
  const WeightSource& weights() const { return rearranged_; }
  Observer& observer() { return observations_; }
  // A scale for which nothing was seen is 1. Nothing is solved without a follower, which is taken past the branch.
  void finish(const Inventory& parts, QuantizedStream* follower);
  // For a model that is not run. It leaves out what `resume` has recorded, and saves between layers.
  void round_without_data(const Inventory& model, Resume& resume, const ProgressSink& progress);

  // The tensors that its steps may change. It hands on those among them that stay floats too.
  const std::unordered_set<std::string>& own_tensors() const { return own_tensors_; }
  // Since the last call.
  RoundingRecord take_record() { return std::exchange(record_, {}); }

 private:
  class Job;

  void transform(const Inventory& parts, QuantizedStream* follower, const std::function<void(Job&)>& round);
  void center_inputs(const Inventory& parts);
  void order_channels(const Inventory& parts);
  void keep_transformed(const Inventory& parts, const SmoothedBranch& weights);
  LayerResult cache_scales(const Inventory& parts, const SmoothedBranch& weights);

  const Plan& plan_;
  RearrangedWeights rearranged_;
  ResultSink sink_;
  Observations observations_;
  std::unordered_set<std::string> own_tensors_;
  std::unordered_map<std::string_view, const Decision*> own_floats_;
  RoundingRecord record_;
  RoundingMemory memory_;
};

}  // namespace tare
