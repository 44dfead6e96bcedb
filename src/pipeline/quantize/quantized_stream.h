#pragma once

#include "formats/layer_result.h"
#include "methods/hessian.h"
#include "model/inventory.h"

namespace tare {

// Text on its way through a model that is being quantized. It gives the solver each site's Hessian, takes the results,
// and then moves past the branch.
class QuantizedStream {
 public:
  virtual ~QuantizedStream() = default;

  // After the source has run the branch, with the branch's weights as they are to be rounded.
  virtual void follow(const WeightSource& floats) = 0;
  // For each site in turn, with its own scales and the results of the sites before it taken.
  virtual HessianAccumulator demand_of(const Site& site) = 0;
  virtual void take(const LayerResult& result) = 0;
  // Once all but the routed experts are rounded.
  virtual void advance() = 0;
  // Then the same for each of those.
  virtual HessianAccumulator demand_of(const Site& site, int64_t expert) = 0;
  virtual void advance(Range experts) = 0;
};

}  // namespace tare
