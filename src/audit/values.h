#pragma once

#include "audit/findings.h"
#include "base/progress.h"
#include "layouts/checkpoint.h"

namespace tare {

// Reads every tensor once, and notes the values that no sound checkpoint has. If the weights are to be compared with
// their source's, their sizes and statistics are left to that.
void audit_values(const Checkpoint& checkpoint, bool has_source, Findings& findings, const ProgressSink& progress_sink);

}  // namespace tare
