#pragma once

#include <string>
#include <string_view>

#include "io/field.h"
#include "jobs/html.h"

namespace tare {

// A name with * for each part that is a number. The first of those is taken for its layer.
struct NamePattern {
  explicit NamePattern(std::string_view name);

  std::string text;
  int64_t layer = -1;
};

// The sections on a report's `weight_errors`: a map of layers by projections, and the worst linears. A layer's experts
// share a cell, so the size does not grow with their number.
Html error_sections(const Field& report);

}  // namespace tare
