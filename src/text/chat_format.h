// Recognizes a model's chat format by the special tokens that its template spells out. The template is not run.
#pragma once

#include <string_view>

#include "base/file.h"

namespace tare {

// Returns the text that opens a user's turn, or "" if the model has no template of a known format.
std::string_view user_turn_opening(const Path& model_folder);

}  // namespace tare
