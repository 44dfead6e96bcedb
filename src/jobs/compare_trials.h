#pragma once

#include <string>
#include <vector>

#include "jobs/compare_candidates.h"
#include "pipeline/options/resources.h"

namespace tare {

struct TrialTexts {
  Windows calibration;
  Windows held_out;
};

// Measures every candidate, as an engine would compute it on the GPU. One that cannot be measured is ruled out.
TrialTexts measure_candidates(const Path& folder, const Resources& resources, const ProgressSink& progress,
                              Shortlist& list);

}  // namespace tare
