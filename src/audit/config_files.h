#pragma once

#include "audit/findings.h"
#include "layouts/checkpoint.h"

namespace tare {

// The disagreements within and between config files that do not keep tare itself from reading the checkpoint.
void audit_config_files(const Checkpoint& checkpoint, Findings& findings);

}  // namespace tare
