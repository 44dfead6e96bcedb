// Estimates what a planned `quantize` job will need, for a dry run. It reads no weights.
#pragma once

#include "pipeline/search/mixed_precision.h"

namespace tare {

struct JobEstimate {
  int64_t peak_memory;  // Both peaks are in bytes.
  int64_t peak_disk;
  double seconds;
};

// `search` is null unless the job chooses a mix of formats first.
JobEstimate estimate_job(const QuantizeRequest& request, const PlannedOutput& planned, const MixSearch* search,
                         const Resources& resources);

}  // namespace tare
