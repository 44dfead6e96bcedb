#pragma once

#include <string>

#include "io/field.h"

namespace tare {

// A section for the checkpoint's model card, in Markdown, from the report of `quantize`.
std::string model_card_section(const Field& report);

}  // namespace tare
