#pragma once

#include "pipeline/options/resources.h"
#include "pipeline/planning/quantize_request.h"

namespace tare {

// Of a lone config too.
ModelOutline outline_of(const ModelRequest& request);
// Without tensors, it has those that the config implies.
Checkpoint open_outline(const ModelOutline& outline, const Opening& opening);

// What `quantize` would write, and what that would take. It reads headers at most, and writes nothing.
Report dry_run(const QuantizeOptions& options, const QuantizeRequest& asked, const Resources& resources);

}  // namespace tare
