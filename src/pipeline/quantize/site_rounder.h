#pragma once

#include <string>
#include <utility>
#include <vector>

#include "formats/layer_result.h"
#include "methods/gptq.h"
#include "methods/scale_search.h"
#include "pipeline/quantize/rounding_record.h"
#include "pipeline/quantize/smoothed_branch.h"

namespace tare {

// For one site after another.
struct RoundingMemory {
  Buffer band;
  QuantizedTensor codes;
  WeightedEncoder weighted;
};

// Rounds one site's linears, all at once or a stack's experts one by one.
class SiteRounder {
 public:
  SiteRounder(const Site& site, const Treatment& treatment, const SmoothedBranch& weights, BlockGram gram,
              RoundingMemory& memory);

  // The group's largest magnitude, if its scheme has a use for it.
  float peak() const;
  // `expert` counts only in a stack. `solver` may be null.
  void round(int64_t expert, Solver* solver, const ResultSink& sink);
  void add_errors(std::vector<LayerError>& errors) const;

 private:
  const Site& site_;
  const SmoothedBranch& weights_;
  BlockGram gram_;
  RoundingMemory& memory_;
  std::vector<GroupMember> group_;
  std::vector<WeightRounding> roundings_;
  std::vector<SquaredSums> sums_;
};

}  // namespace tare
