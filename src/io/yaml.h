#pragma once

#include <string>

#include "io/field.h"

namespace tare {

// One YAML document, as the JSON that says the same. Bare scalars are typed by YAML 1.2's core rules. A repeated key is
// an Error, and so are more than kMaxJsonDepth levels or a million values, aliases expanded.
Field parse_yaml(const std::string& text, const std::string& file);

}  // namespace tare
