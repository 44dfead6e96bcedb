#pragma once

#include "audit/findings.h"
#include "io/tensor_set.h"

namespace tare {

// As read_shards, but it notes every disagreement between the index and the files, and goes on with what can be read.
TensorSet audit_shards(const Path& folder, Findings& findings);

}  // namespace tare
