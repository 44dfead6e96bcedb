// Judges the scales that a checkpoint stores for activations and for the KV cache.
#pragma once

#include "audit/findings.h"
#include "layouts/checkpoint.h"

namespace tare {

// How large and how small the weights are, which bounds what the activations can be.
class WeightExtremes {
 public:
  // `peak` is the largest magnitude in it.
  void add_matrix(double peak, int64_t inputs);
  void add_vector(double peak);

  // After a norm, a linear, and a product of two such outputs, as in a gated MLP.
  double largest_activation() const;
  bool has_withered() const { return has_withered_; }

 private:
  double gain_ = 1;
  double amplification_ = 1;
  bool has_withered_ = false;
};

void audit_static_scales(const Checkpoint& checkpoint, const WeightExtremes& extremes, Findings& findings);

}  // namespace tare
