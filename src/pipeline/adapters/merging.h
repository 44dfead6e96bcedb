// Merges an adapter into a model's weights as they are read, as PEFT's merge_and_unload() would.
#pragma once

#include <string>

#include "layouts/checkpoint.h"

namespace tare {

// Returns an Opening::amend for the adapter in the folder, or an empty one if there is no folder.
Amend merging_of(const std::string& folder);

}  // namespace tare
