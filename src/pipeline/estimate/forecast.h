// Estimates how long a job will take, before it starts.
#pragma once

#include "pipeline/run/steps.h"
#include "plan/plan.h"

namespace tare {

struct OtherWork {
  int64_t output_bytes = 0;
  int64_t spilled_bytes = 0;
  double products = 0;  // It counts weights times tokens, for any passes before the calibration.
};

// Times this machine's products and rounding for a moment, and assumes the speed of an ordinary SSD.
double estimate_seconds(const Checkpoint& source, const Plan& plan, const Workload& workload, DType compute,
                        const OtherWork& other);

// Returns the cost of calibrating on so many tokens and of rounding, in weights times tokens.
double job_products(const Checkpoint& source, const Plan& plan, int64_t calibrated, DType compute);
// Returns how many times as long a forward pass takes as its products alone.
double forward_overhead(DType compute);
// Returns how many times as long the LM head's products take as the others, since they may be in F32.
double head_slowness(const Checkpoint& source, DType compute);
// Returns the cost of measuring a job's output against its source on so many tokens, in weights times tokens.
double measuring_products(const Checkpoint& source, int64_t tokens, DType compute);
// Returns how many tokens can be measured for about a tenth of the cost of a job that calibrates on `calibrated`. It
// counts products and times nothing, so that the same job is always measured on the same text.
int64_t affordable_tokens(const Checkpoint& source, const Plan& plan, int64_t calibrated, DType compute);

}  // namespace tare
