// Carries out a plan one branch at a time: transforms the branch, rounds it, and passes the results to a sink.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/progress.h"
#include "pipeline/quantize/observations.h"
#include "pipeline/quantize/quantized_stream.h"
#include "pipeline/quantize/site_rounder.h"
#include "pipeline/resume/resume.h"
#include "transforms/rearranged_weights.h"

namespace tare {

// A site that saw fewer calibration tokens is rounded to nearest, since its Hessian says too little.
inline constexpr int64_t kFewestTokens = 32;

// With several ranks, each passes on a part of the results, and records only that part.
class Quantizer {
 public:
  using BasisSink = std::function<void(const Bases&)>;

  // `basis_sink` gets the linears of each branch that the transforms have changed, except for stacks of experts.
  Quantizer(const Plan& plan, const Subject& subject, ResultSink sink, BasisSink basis_sink = {});

  // Call this first, then run the branch on weights() with observer(), and then call finish().
  void start(const Inventory& parts);
  const WeightSource& weights() const { return rearranged_; }
  Observer& observer() { return observations_; }
  // GPTQ needs `stream`, which is then advanced past the branch. If it is null, weights are rounded to nearest. A scale
  // whose activations were never seen is 1.
  void finish(const Inventory& parts, QuantizedStream* stream);
  // Rounds a site outside the layers, such as the head. Each rank gives its own share of the Hessian.
  void finish_alone(const Site& site, HessianAccumulator hessian);
  // Quantizes a whole model without running it. It skips what `resume` has recorded, and saves between layers.
  void round_without_data(Inventory model, Resume& resume, const ProgressSink& progress);

  // Returns the tensors that its transforms may change. It passes these to the sink even if they stay floats.
  const std::unordered_set<std::string>& own_tensors() const { return own_tensors_; }
  // Returns what was recorded since the last call.
  RoundingRecord take_record() { return std::exchange(record_, {}); }

 private:
  class Job;

  void transform(const Inventory& parts, QuantizedStream* stream, const std::function<void(Job&)>& round);
  void keep_transformed(const Inventory& parts, const SmoothedWeights& weights);
  Bases bases_of(const Inventory& parts, const SmoothedWeights& weights) const;
  LayerResult cache_scales(const Inventory& parts, const SmoothedWeights& weights);

  const Plan& plan_;
  const Model& model_;
  RearrangedWeights rearranged_;
  ResultSink sink_;
  BasisSink basis_sink_;
  Observations observations_;
  std::unordered_set<std::string> own_tensors_;
  std::unordered_map<std::string_view, const Decision*> own_floats_;
  RoundingRecord record_;
  RoundingMemory memory_;
};

}  // namespace tare
