// What module names conventionally mean across the models in transformers. tare relies on this where no family declares
// a module.
#pragma once

#include <span>
#include <string_view>

#include "model/inventory.h"

namespace tare {

using NameParts = std::span<const std::string_view>;

struct LinearName {
  std::string_view name;
  Split split = Split::kOutputs;
  std::string_view fused;  // This is the engines' name for the fused group that it belongs to, if any.
  bool latent = false;     // It is part of a latent attention.
};

// Returns null for a name that is not conventional, or that is used for matrices of either orientation.
const LinearName* find_linear_name(std::string_view leaf);

// Guesses a linear's role from the parts of its name within the layer.
Role role_by_name(NameParts parts);

bool names_layers(std::string_view part);
// Whether it names a module that is stored beside the decoder, such as a tower, a projector or an MTP head.
bool names_carried_module(std::string_view part);
// Whether it names a matrix that is not a linear's weight.
bool names_table(std::string_view leaf);
// Whether it names an embedding of tokens or positions, which no engine builds as a linear.
bool names_embedding(std::string_view leaf);
bool is_number(std::string_view part);

}  // namespace tare
