#pragma once

#include "base/progress.h"
#include "formats/layer_result.h"
#include "plan/plan.h"

namespace tare {

// Hands on every tensor that the plan keeps as it is, a few megabytes at a time. One that the source holds
// quantized is decoded.
void copy_kept_tensors(const Plan& plan, const WeightSource& source, const ResultSink& sink,
                       const ProgressSink& progress_sink);

}  // namespace tare
