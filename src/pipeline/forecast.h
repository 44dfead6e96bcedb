#pragma once

#include "pipeline/steps.h"
#include "plan/plan.h"

namespace tare {

// How long a job will take here. It times this machine's products and rounding for a moment, and assumes the speed
// of an ordinary SSD.
double estimate_seconds(const Checkpoint& source, const Plan& plan, const Workload& workload, DType compute,
                        int64_t output_bytes, int64_t spilled_bytes);

}  // namespace tare
