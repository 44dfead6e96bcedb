// Chooses a type for each of a GGUF's matrices, so that the sum of their KL is least within a size.
#pragma once

#include <vector>

#include "layouts/gguf/planning.h"
#include "pipeline/search/mixed_precision.h"

namespace tare {

// Each matrix is tried once, in a grid so coarse that its KL stands far above the noise of the model's arithmetic. A
// type's KL is taken to be in proportion to the squared error that it leaves in that matrix's weights.
class SizeSearch final : public MixSearch {
 public:
  // Throws an Error if the size is out of reach.
  SizeSearch(const QuantizeRequest& request, PlannedOutput planned, const Resources& resources);

 private:
  struct Candidate {
    const Setting* setting;  // Null for floats.
    int64_t bytes;
  };

  void find_units();
  std::vector<Candidate> candidates_for(const TypeGroup& group) const;
  double trial_kl(const TypeGroup& group, const Losses& losses) const;
  std::vector<double> error_ratios(const TypeGroup& group, const std::vector<Candidate>& candidates) const;
  Mix choose(const Losses& losses) const override;

  std::vector<TypeGroup> groups_;
  Site embedding_;           // A tied embedding is tried in this role too, beside that of the head.
  int64_t fixed_bytes_ = 0;  // These are the headers, and the tensors that are in no group.
};

}  // namespace tare
