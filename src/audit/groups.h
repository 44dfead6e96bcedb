#pragma once

#include "audit/findings.h"
#include "layouts/checkpoint.h"

namespace tare {

// What engines hold as one layer must be alike: a fused group, and a layer's experts. And what one layer has, a
// pre-scale or the cache's scales, its peers in the other layers need too.
void audit_groups(const Checkpoint& checkpoint, Findings& findings);

}  // namespace tare
