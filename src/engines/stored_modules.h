// Lists the modules that engines build from a checkpoint's matrices, and whether each is stored as floats or as codes.
#pragma once

#include <string>
#include <vector>

#include "engines/exclusion_list.h"
#include "layouts/checkpoint.h"

namespace tare {

struct StoredModule : EngineModule {
  TensorInfo tensor;  // It is the first member's.
  int64_t floats = 0;
  bool unclear = false;
  std::string unstored_member;
};

std::vector<StoredModule> stored_modules(const Checkpoint& checkpoint);

}  // namespace tare
