// The values that Pulsar2's manual forbids, beyond what a field's type says.
#pragma once

#include "io/field.h"

namespace tare {

// Each is an Error. The config has been normalized.
void check_config_limits(const Field& root);

}  // namespace tare
