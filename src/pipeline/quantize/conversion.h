// Converts a quantized checkpoint to another layout. The codes are kept, so no weight is rounded again.
#pragma once

#include <string>

#include "base/progress.h"
#include "formats/layer_result.h"
#include "layouts/checkpoint.h"
#include "pipeline/resume/resume.h"

namespace tare {

// Throws an Error if the layout cannot hold the codes, the zero points, a pre_quant_scale or the cache's scales.
// `is_first_release` means what it does in a Recipe.
Plan plan_conversion(const Checkpoint& source, const Layout& layout, bool is_first_release = false);

// The largest relative change that storing it in a narrower type makes to any scale.
struct ScaleChange {
  double relative = 0;
  std::string module;
};

// Passes on every quantized linear of the layers that `resume` has not finished, and the cache's scales.
ScaleChange carry_codes(const Plan& plan, const Checkpoint& source, const Layout& layout, const ResultSink& sink,
                        Resume& resume, const ProgressSink& progress_sink);

}  // namespace tare
