// Rounds the weights of one site, a band of rows at a time.
#pragma once

#include <vector>

#include "base/lists.h"
#include "formats/layer_result.h"
#include "methods/gptq.h"
#include "methods/scale_search.h"
#include "pipeline/quantize/rounding_record.h"
#include "plan/plan.h"
#include "transforms/smoothing.h"

namespace tare {

// These buffers are reused from one site to the next.
struct RoundingMemory {
  Buffer band;
  QuantizedTensor downloaded;
  WeightedEncoder weighted;
  // These lie on the current device.
  Buffer placed;
  QuantizedTensor codes;
  Buffer slab;
  QuantizedTensor slab_codes;
};

class SiteRounder {
 public:
  SiteRounder(const Site& site, const Plan& plan, const SmoothedWeights& weights, BlockGram gram,
              RoundingMemory& memory);

  // Returns a rounder of the same site with other memory, for one expert of a stack, whose errors are then added here.
  SiteRounder fork(RoundingMemory& memory) const;
  void join(const SiteRounder& fork);

  // See WeightRounding::importance.
  void weigh_inputs(const std::vector<float>& importance) {
    for (WeightRounding& rounding : roundings_) rounding.importance = importance;
  }
  std::vector<Format> formats() const { return mapped(roundings_, &WeightRounding::format); }
  // Returns the largest weight magnitude in the site, or 0 if the scheme does not need it.
  float peak() const;
  // Rounds all the linears or, in a stack, one expert's rows. Without a solver it rounds to nearest.
  void round(int64_t expert, Solver* solver, const ResultSink& sink);
  void add_errors(std::vector<LayerError>& errors) const;

 private:
  struct Band {
    size_t member;
    Range rows;
  };

  std::vector<Band> bands_of(int64_t expert) const;
  void solve(std::span<const Band> slab, int64_t first_output, Solver& solver, const ResultSink& sink);
  // Passes on the codes that the memory holds.
  void finish(const Band& band, FloatRows weights, const SquaredSums& sums, const ResultSink& sink);

  const Site& site_;
  const SmoothedWeights& weights_;
  BlockGram gram_;
  RoundingMemory* memory_;
  std::vector<GroupMember> group_;
  std::vector<WeightRounding> roundings_;
  std::vector<SquaredSums> sums_;
};

}  // namespace tare
