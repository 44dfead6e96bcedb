#pragma once

#include <set>

#include "audit/findings.h"
#include "layouts/checkpoint.h"

namespace tare {

// Notes each of the source's side files that is lost or changed, and each setting of its config.json that is.
// `reports` tell of the run that made the source, so they are not compared.
void compare_side_files(const Checkpoint& checkpoint, const Checkpoint& source, const std::set<Path>& reports,
                        Findings& findings);

}  // namespace tare
