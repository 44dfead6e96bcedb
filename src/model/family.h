// Finds the family that a config.json names, and has it declare the model.
#pragma once

#include <string_view>

#include "io/field.h"
#include "model/model.h"

namespace tare {

// model/families/NAME.cc defines `Family families::NAME::family()`, and the build lists it here.
struct Family {
  std::string_view name;      // This is config.json's model_type.
  std::string_view defaults;  // This JSON holds transformers' value for each key that a config may leave out.
  Model (*declare)(const Field& config);

  Family named(std::string_view other) const { return {other, defaults, declare}; }
};

#define TARE_FAMILY(name)    \
  namespace families::name { \
  Family family();           \
  }
#include "families.inc"
#undef TARE_FAMILY

// Whether tare has the model_type, and that of its text_config. It also takes any multimodal model of transformers'
// whose decoder it has.
bool is_known_family(const Field& config);

const Family& require_known_family(const Field& config);

// Declares the model with the family's defaults, whatever model_type the config has.
Model declare_as(const Family& family, const Field& config);

// Declares the decoder of a multimodal model from its text_config, whose model_type defaults to `usual_type`.
Model declare_text_model(const Field& config, std::string_view usual_type);

// Throws an Error for a family that tare does not know, and for a config that describes no possible model.
Model declare_model(const Field& config);

}  // namespace tare
