// What module names mean by custom, across the models that transformers has. It serves where no family
// declares a module.
#pragma once

#include <span>
#include <string_view>

#include "model/inventory.h"

namespace tare {

using NameParts = std::span<const std::string_view>;

struct LinearName {
  std::string_view name;
  Split split = Split::kOutputs;
  std::string_view fused;  // What engines call the group that it belongs to, if any.
  bool latent = false;     // Part of a latent attention.
};

// Null for a name that is not customary, or that is used for matrices of either orientation.
const LinearName* find_linear_name(std::string_view leaf);

// By the parts of its name within the layer.
Role role_by_name(NameParts parts);

bool names_layers(std::string_view part);
// A module that is stored beside the decoder, such as a tower, a projector or an MTP head.
bool names_carried_module(std::string_view part);
// A matrix that is no linear.
bool names_table(std::string_view leaf);
// A table of tokens or positions, which no engine builds as a linear.
bool names_embedding(std::string_view leaf);
bool is_number(std::string_view part);

}  // namespace tare
