// Lays out the pages' two charts from a report. The templates draw them.
#pragma once

#include "io/field.h"

namespace tare {

// Arranges `weight_errors` as layers by projections, and lists the worst linears. A layer's experts share a cell, so
// the map does not grow with their number.
Json error_map(const Field& report);

// Places compare's candidates by size and KL, in pixels. The result is null if none was measured.
Json kl_plot(const Field& report);

}  // namespace tare
