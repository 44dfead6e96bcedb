#pragma once

#include "audit/findings.h"
#include "layouts/checkpoint.h"

namespace tare {

// Each linear must be either quantized or excluded, as each of the engines reads the file that it follows.
void audit_exclusions(const Checkpoint& checkpoint, Engines engines, Findings& findings);

}  // namespace tare
