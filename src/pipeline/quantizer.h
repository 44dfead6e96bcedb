#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/progress.h"
#include "model/rearranged_weights.h"
#include "pipeline/follower.h"
#include "pipeline/site_rounder.h"

namespace tare {

// A Hessian from fewer says too little.
inline constexpr int64_t kFewestTokens = 32;

// The linears that were meant for the solver, and were rounded without it.
struct Fallbacks {
  std::vector<std::string> few_tokens;
  std::vector<std::string> singular;
};

struct ExpertTokens {
  std::string module;
  std::vector<int64_t> tokens;
};

// Carries a plan out: once a branch has been observed, transforms it, rounds it and hands the results on.
class Quantizer {
 public:
  Quantizer(const Plan& plan, const Subject& subject, ResultSink sink);

  // Before a branch is run on weights() and observed, or for a whole model that will not be.
  void start(const Inventory& parts);
  const WeightSource& weights() const { return rearranged_; }
  Observer& observer() { return observations_; }
  // A scale for which nothing was seen is 1. Nothing is solved without a follower, which is taken past the branch.
  void finish(const Inventory& parts, Follower* follower, const ProgressSink& progress = nullptr);

  // The tensors that its steps may change. It hands on those among them that stay floats too.
  const std::unordered_set<std::string>& own_tensors() const { return own_tensors_; }
  const std::vector<LayerError>& errors() const { return errors_; }
  const std::vector<ExpertTokens>& expert_tokens() const { return expert_tokens_; }
  const Fallbacks& fallbacks() const { return fallbacks_; }

 private:
  class Job;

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
  std::vector<LayerError> errors_;
  std::vector<ExpertTokens> expert_tokens_;
  Fallbacks fallbacks_;
  RoundingMemory memory_;
};

}  // namespace tare
