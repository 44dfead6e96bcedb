// Fills the inja templates in templates/, which are built into the program, and lays out the charts that they draw.
#pragma once

#include <string>

#include "io/field.h"

namespace tare {

// The template sees the keys of the report and those of `extra`. In an HTML template every value is escaped, so that no
// name can add markup.
std::string render_template(const std::string& name, const Field& report, const JsonObject& extra);

// Arranges `weight_errors` as layers by projections, and lists the worst linears. A layer's experts share a cell, so
// the map does not grow with their number.
Json error_map(const Field& report);

// Places compare's candidates by size and KL, in pixels. The result is null if none was measured.
Json kl_plot(const Field& report);

}  // namespace tare
