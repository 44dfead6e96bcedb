// A change of basis that a method can take as a step. Each is a file in transforms/steps/, which the build finds.
// Smoothing is apart from them, since it comes last and is a view of its own.
#pragma once

#include <string>
#include <vector>

#include "methods/method.h"
#include "methods/statistics.h"
#include "model/inventory.h"
#include "transforms/rearranged_weights.h"

namespace tare {

struct Transform {
  // What the plan has decided around a site.
  struct Neighbours {
    bool reads_alone;     // No other site reads its inputs.
    bool touches_floats;  // A matrix that makes or reads those inputs stays unquantized.
  };
  // Statistics that the transform keeps true of the changed model. Both are empty unless its step surveys.
  struct Seen {
    Channels& inputs;
    Channels& cached_values;  // These are the values in the KV cache, if the inputs are mixed from them.
  };

  MethodSteps step;
  bool (*fits)(const Site& site, const Neighbours& neighbours);
  std::vector<std::string> (*changed_tensors)(const Site& site);
  void (*apply)(const Site& site, const Seen& seen, RearrangedWeights& weights);
  // Returns the matrix whose rows it mixes, which is then held whole. It may be null.
  const MatrixSpec* (*mixed_rows)(const Site& site) = nullptr;
};

// They come in the order in which they are applied, which is from the last row of kMethodSteps to the first.
const std::vector<Transform>& all_transforms();

#define TARE_TRANSFORM(name) Transform name##_transform();
#include "transforms.inc"
#undef TARE_TRANSFORM

}  // namespace tare
