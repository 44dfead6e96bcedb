// Judges the scales that a checkpoint stores for activations and for the KV cache.
#pragma once

#include "audit/findings.h"
#include "layouts/checkpoint.h"

namespace tare {

// Tracks how large and how small the weights are, which bounds what the activations can be.
class WeightExtremes {
 public:
  // `peak` is the tensor's largest magnitude.
  void add_matrix(double peak, int64_t inputs);
  void add_vector(double peak);

  // Bounds what a norm, a linear and a product of two such outputs can give, as in a gated MLP.
  double largest_activation() const;
  bool has_vanishing_weights() const { return has_vanishing_weights_; }

 private:
  double gain_ = 1;
  double amplification_ = 1;
  bool has_vanishing_weights_ = false;
};

void audit_static_scales(const Checkpoint& checkpoint, const WeightExtremes& extremes, Findings& findings);

}  // namespace tare
