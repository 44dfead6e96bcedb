// Each command's report as one HTML page, made from its JSON alone.
#pragma once

#include <string>

#include "io/field.h"

namespace tare {

std::string quantize_page(const Field& report);
std::string build_page(const Field& report);
std::string evaluate_page(const Field& report);

}  // namespace tare
