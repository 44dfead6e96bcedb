// Plans the output of `tare convert`.
#pragma once

#include "pipeline/output/output.h"

namespace tare {

// If the layout cannot hold the source, the Error names those that can.
PlannedOutput plan_converted_output(const std::shared_ptr<const Checkpoint>& source, const Layout& layout,
                                    int64_t shard_bytes, const Resume& resume);

}  // namespace tare
