#pragma once

#include "io/field.h"
#include "report/html.h"

namespace tare {

// The sections on a report's `weight_errors`: a map of layers by projections, and the worst linears. A layer's experts
// share a cell, so the size does not grow with their number.
Html error_sections(const Field& report);

}  // namespace tare
