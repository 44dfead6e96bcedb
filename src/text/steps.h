#pragma once

#include <string_view>
#include <vector>

#include "io/field.h"

namespace tare {

// Returns the steps of a normalizer, pre-tokenizer or post-processor in order. Null has none, and a Sequence has those
// listed under `list_key`, however deeply they nest.
std::vector<Field> flatten_steps(const Field& stage, std::string_view list_key);

}  // namespace tare
