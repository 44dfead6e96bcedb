// The values that Pulsar2's manual forbids, beyond what a field's type says.
#pragma once

#include "io/field.h"

namespace tare {

// Throws for the first such value. The config must be normalized.
void check_config_limits(const Field& root);

}  // namespace tare
