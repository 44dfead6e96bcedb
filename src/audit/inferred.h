#pragma once

#include "audit/findings.h"
#include "layouts/checkpoint.h"

namespace tare {

// An architecture that is only inferred has no list of what it needs, so its layers and experts are held against each
// other, and against the customary keys of its config.
void audit_inferred(const Checkpoint& checkpoint, Findings& findings);

}  // namespace tare
