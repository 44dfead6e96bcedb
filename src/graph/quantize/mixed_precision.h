// The search for the fewest layers to raise in precision.
#pragma once

#include "graph/quantize/similarity.h"

namespace tare {

struct Raise {
  ElementType type = ElementType::kU16;  // Or kF32, where 16 bits everywhere fall short.
  std::vector<size_t> layers;

  Precisions applied_to(Precisions precisions) const;
};

// `ranker` ranks the layers, each by the error that it alone makes, and `judge` decides what reaches the target. The
// shortest run of the worst is taken, less each that it can do without. If nothing reaches it, all are raised.
Raise find_raise(const Workbench& bench, const Placement& placement, const Precisions& precisions,
                 const std::function<GraphRounding(const Precisions&)>& round, const OutputJudge& ranker,
                 const OutputJudge& judge, double target);

}  // namespace tare
