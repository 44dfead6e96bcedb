#pragma once

#include "audit/findings.h"
#include "engines/claims.h"

namespace tare {

// Each linear must be either quantized or excluded, as each engine reads the file that it follows. An engine that would
// get one wrong loses its claim. With targets, only their faults are findings.
void audit_exclusions(const Checkpoint& checkpoint, const Engines& targets, Claims& claims, Findings& findings);

}  // namespace tare
