// Estimates what a planned `quantize` job will need, for a dry run. It reads no weights.
#pragma once

#include "pipeline/search/mixed_precision.h"

namespace tare {

struct JobEstimate {
  int64_t peak_memory;  // The peaks are in bytes.
  int64_t peak_device_memory;
  int64_t least_device_memory;  // A smaller GPU would be refused.
  int64_t peak_disk;
  double seconds;
};

// `search` is null unless the job chooses a mix of formats first. The estimate is for the device that the job
// would use, which `resources` then has.
JobEstimate estimate_job(const QuantizeRequest& request, const PlannedOutput& planned, const MixSearch* search,
                         Resources& resources, std::vector<std::string>& warnings);

}  // namespace tare
