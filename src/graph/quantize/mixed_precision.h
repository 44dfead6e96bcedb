// Searches for the fewest layers to promote to a higher precision, so that the outputs reach a target cosine.
#pragma once

#include "graph/quantize/similarity.h"

namespace tare {

struct Promotion {
  ElementType type = ElementType::kU16;  // It is kF32 if 16 bits everywhere fall short.
  std::vector<size_t> layers;

  Precisions applied_to(Precisions precisions) const;
};

// `ranker` ranks the layers by the error that each causes alone, and `judge` decides whether a set reaches the target.
// A binary search finds the shortest prefix of that ranking, and then each layer that is not needed is dropped from it.
// If no set reaches the target, all layers are promoted.
Promotion find_promotion(const GraphContext& context, const Placement& placement, const Precisions& precisions,
                         const std::function<GraphRounding(const Precisions&)>& round, const OutputComparer& ranker,
                         const OutputComparer& judge, double target);

}  // namespace tare
