// Passes on the tensors that stay floats, a few megabytes at a time and in the type that the plan gives them.
#pragma once

#include <string>
#include <unordered_set>

#include "base/progress.h"
#include "formats/layer_result.h"
#include "pipeline/resume/resume.h"
#include "plan/plan.h"

namespace tare {

// It skips the tensors in `held_back`, and those that an earlier run has written.
void copy_kept_tensors(const Plan& plan, const WeightSource& source, const std::unordered_set<std::string>& held_back,
                       const ResultSink& sink, Resume& resume, const ProgressSink& progress_sink);

// Passes on new values for a tensor, from its element `first` on. A matrix that is stored transposed is transposed
// back.
void keep_values(const Decision& decision, int64_t first, FloatRows values, const ResultSink& sink);

}  // namespace tare
