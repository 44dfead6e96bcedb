#pragma once

#include <functional>

#include "pipeline/output/output.h"
#include "pipeline/planning/quantize_request.h"

namespace tare {

// False if no model could make the job possible.
bool may_be_possible(const QuantizeRequest& request);

// Plans the job in the layout that it names. Failing that it takes one that its target loads, or else modelopt for
// FP8 and NVFP4, or else one that vLLM loads, or any engine.
PlannedOutput plan_output(const QuantizeRequest& request, const std::function<Checkpoint(const Opening&)>& open);
// For a run that release 0.1 began, which chose layouts by other rules: the plan whose tensors it has made.
PlannedOutput plan_as_begun(const QuantizeRequest& request, const std::function<Checkpoint(const Opening&)>& open,
                            const Resume& resume);

}  // namespace tare
