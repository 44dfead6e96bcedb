#pragma once

#include <memory>

#include "base/file.h"
#include "formats/weight_source.h"
#include "io/field.h"
#include "model/model.h"

namespace tare {

// A model's folder in any layout that tare reads, with its tensors checked against its config.
struct Checkpoint {
  Path folder;
  Field config;
  Model model;
  Inventory inventory;
  std::unique_ptr<WeightSource> weights;
};

Checkpoint open_checkpoint(const Path& folder);

}  // namespace tare
