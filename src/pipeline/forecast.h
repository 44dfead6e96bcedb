#pragma once

#include "pipeline/steps.h"
#include "plan/plan.h"

namespace tare {

struct OtherWork {
  int64_t output_bytes = 0;
  int64_t spilled_bytes = 0;
  double products = 0;  // Weights times tokens, in passes before the calibration.
};

// How long a job will take here. It times this machine's products and rounding for a moment, and assumes the speed
// of an ordinary SSD.
double estimate_seconds(const Checkpoint& source, const Plan& plan, const Workload& workload, DType compute,
                        const OtherWork& other);

}  // namespace tare
