#pragma once

#include "jobs/quantize_request.h"
#include "pipeline/options/resources.h"

namespace tare {

// Of a lone config too.
ModelOutline outline_of(const ModelRequest& request);
// Without tensors, it has those that the config implies.
Checkpoint open_outline(const ModelOutline& outline, const Opening& opening);

// What `quantize` would write, and what that would take. It reads headers at most, and writes nothing.
Report dry_run(const QuantizeOptions& options, const QuantizeRequest& asked, const Resources& resources);

}  // namespace tare
