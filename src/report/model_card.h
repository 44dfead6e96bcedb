// The README.md of an output, which is its card on the hub.
#pragma once

#include "io/field.h"
#include "layouts/checkpoint.h"

namespace tare {

// `name` is the source's, as the user gave it. The reports name no local folder.
ConfigFile quantized_card(const std::string& name, const Checkpoint& source, const Field& report);
ConfigFile converted_card(const std::string& name, const Checkpoint& source, const Field& report);

}  // namespace tare
