// From one layout to another, with no second rounding.
#pragma once

#include <string>

#include "base/progress.h"
#include "formats/layer_result.h"
#include "layouts/checkpoint.h"
#include "pipeline/resume/resume.h"

namespace tare {

// An Error where the layout cannot hold the codes, the zero points, a pre-scale or the cache's scales.
// `is_first_release` is as in a Recipe.
Plan plan_conversion(const Checkpoint& source, const Layout& layout, bool is_first_release = false);

// The largest change that a narrower type makes to any scale, over that scale.
struct ScaleChange {
  double relative = 0;
  std::string module;
};

// Hands on every quantized linear of the layers that `resume` lacks, and the cache's scales.
ScaleChange carry_codes(const Plan& plan, const Checkpoint& source, const Layout& layout, const ResultSink& sink,
                        Resume& resume, const ProgressSink& progress_sink);

}  // namespace tare
