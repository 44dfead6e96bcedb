#pragma once

#include "audit/findings.h"
#include "layouts/checkpoint.h"

namespace tare {

// Tensors outside the decoder: those that nothing accounts for, and those of an MTP layer.
void audit_leftovers(const Checkpoint& checkpoint, Findings& findings);

}  // namespace tare
