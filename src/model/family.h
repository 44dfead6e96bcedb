#pragma once

#include <string_view>
#include <vector>

#include "io/field.h"
#include "model/model.h"

namespace tare {

// model/families/NAME.cc defines `Family family::NAME()`, and the build lists it here.
struct Family {
  std::string_view name;      // config.json's model_type.
  std::string_view defaults;  // JSON: transformers' value for each key that a config may leave out.
  Model (*declare)(const Field& config);
};

const std::vector<Family>& families();

// An Error for a family that tare does not know, and for a config that describes no possible model.
Model declare_model(const Field& config);

}  // namespace tare
