#pragma once

#include "jobs/quantize_request.h"
#include "jobs/resources.h"

namespace tare {

// What `quantize` would write, and what that would take. It reads headers at most, and writes nothing.
Report dry_run(const QuantizeOptions& options, const QuantizeRequest& asked, const Resources& resources);

}  // namespace tare
