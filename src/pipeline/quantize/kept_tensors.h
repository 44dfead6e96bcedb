// Hands on the tensors that stay floats, a few megabytes at a time and in the type that the plan gives them.
#pragma once

#include <functional>
#include <string>
#include <unordered_set>

#include "base/progress.h"
#include "formats/layer_result.h"
#include "pipeline/resume/resume.h"
#include "plan/plan.h"

namespace tare {

// All but those `held_back`, and those that are written already.
void copy_kept_tensors(const Plan& plan, const WeightSource& source, const std::unordered_set<std::string>& held_back,
                       const ResultSink& sink, Resume& resume, const ProgressSink& progress_sink);

// New values for a tensor, from its element `first` on. Rows of a transposed matrix are turned back.
void keep_values(const Decision& decision, int64_t first, FloatRows values, const ResultSink& sink);

}  // namespace tare
