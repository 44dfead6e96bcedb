#pragma once

#include "audit/findings.h"
#include "layouts/checkpoint.h"

namespace tare {

// Notes each of the source's side files that is lost or changed, and each setting of its config.json that is.
void compare_side_files(const Checkpoint& checkpoint, const Checkpoint& source, Findings& findings);

}  // namespace tare
