// Measures the KL of each of compare's candidates, in one pass over the model and without writing a checkpoint.
#pragma once

#include <string>
#include <vector>

#include "pipeline/compare/candidates.h"
#include "pipeline/options/resources.h"

namespace tare {

struct TrialTexts {
  Windows calibration;
  Windows held_out;
};

// Each candidate is computed as an engine would compute it on the GPU. One that cannot be measured is ruled out.
TrialTexts measure_candidates(const Path& folder, const Resources& resources, const ProgressSink& progress,
                              Shortlist& list);

}  // namespace tare
