// Rounds the weights of one site, a band of rows at a time.
#pragma once

#include <vector>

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
  QuantizedTensor codes;
  WeightedEncoder weighted;
};

class SiteRounder {
 public:
  SiteRounder(const Site& site, const Treatment& treatment, const SmoothedWeights& weights, BlockGram gram,
              RoundingMemory& memory);

  // Returns the largest weight magnitude in the site, or 0 if the scheme does not need it.
  float peak() const;
  // Rounds all the linears or, in a stack, one expert's rows. Without a solver it rounds to nearest.
  void round(int64_t expert, Solver* solver, const ResultSink& sink);
  void add_errors(std::vector<LayerError>& errors) const;

 private:
  const Site& site_;
  const SmoothedWeights& weights_;
  BlockGram gram_;
  RoundingMemory& memory_;
  std::vector<GroupMember> group_;
  std::vector<WeightRounding> roundings_;
  std::vector<SquaredSums> sums_;
};

}  // namespace tare
