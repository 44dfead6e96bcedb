#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/progress.h"
#include "formats/layer_result.h"
#include "methods/scale_search.h"
#include "methods/solver.h"
#include "pipeline/smoothed_branch.h"

namespace tare {

// A module, and |quantized - source| / |source| over its weights, after any smoothing.
using LayerError = std::pair<std::string, double>;

struct ExpertTokens {
  std::string module;
  std::vector<int64_t> tokens;
};

// Carries a plan out: once a branch has been observed, smooths it, rounds it and hands the results on.
class Quantizer {
 public:
  using Demands = std::function<Demand(const Site&)>;

  // `demands` is needed only for a plan that solves.
  Quantizer(const Plan& plan, const Subject& subject, ResultSink sink, Demands demands);

  Observer& observer() { return observations_; }
  // The tensors that smoothing may change. It hands on those among them that stay floats too.
  const std::unordered_set<std::string>& own_tensors() const { return own_tensors_; }

  // For a branch that has been observed, or for a whole model that has not. A scale for which nothing was seen is 1.
  void finish(const Inventory& parts, const ProgressSink& progress_sink = nullptr);

  const std::vector<LayerError>& errors() const { return errors_; }
  const std::vector<ExpertTokens>& expert_tokens() const { return expert_tokens_; }
  // The linears whose Hessian was of no use, and which were rounded by mse.
  const std::vector<std::string>& unsolved() const { return unsolved_; }

 private:
  std::vector<GroupMember> members_of(const Site& site, SmoothedBranch& weights);
  std::optional<Solver> solver_for(const Site& site);
  // Returns the group's largest magnitude, if its scheme has a use for it.
  float round_weights(const Site& site, SmoothedBranch& weights);
  void keep_smoothed(const Inventory& parts, SmoothedBranch& weights);
  void add_cache_scales(const Inventory& parts, const SmoothedBranch& weights, LayerResult& result);

  const Plan& plan_;
  const WeightSource& source_;
  ResultSink sink_;
  Demands demands_;
  Observations observations_;
  std::unordered_set<std::string> own_tensors_;
  std::unordered_map<std::string_view, const Decision*> own_floats_;
  std::vector<LayerError> errors_;
  std::vector<ExpertTokens> expert_tokens_;
  std::vector<std::string> unsolved_;
  Buffer band_;
  QuantizedTensor codes_;
  WeightedEncoder weighted_;
};

}  // namespace tare
