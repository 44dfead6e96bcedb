#pragma once

#include "audit/findings.h"
#include "base/progress.h"
#include "layouts/checkpoint.h"

namespace tare {

// Reads every tensor once, and notes the values that no sound checkpoint has. What is only unusual is a warning if the
// weights are to be compared with their source's anyway.
void audit_values(const Checkpoint& checkpoint, bool has_source, Findings& findings, const ProgressSink& progress_sink);

}  // namespace tare
