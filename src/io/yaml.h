// Parses YAML into the same Field as JSON, within limits on its size.
#pragma once

#include <string>

#include "io/field.h"

namespace tare {

// Parses one YAML document. Bare scalars are typed by YAML 1.2's core schema. A repeated key is an Error, and so are
// more than kMaxJsonDepth levels or a million values, with aliases expanded.
Field parse_yaml(const std::string& text, const std::string& file);

}  // namespace tare
