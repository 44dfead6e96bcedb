// Fills the inja templates in templates/, which are built into the program.
#pragma once

#include <string>

#include "io/field.h"

namespace tare {

// The template sees the keys of the report and those of `extra`. In an HTML template every value is escaped, so that no
// name can add markup.
std::string render_template(const std::string& name, const Field& report, const JsonObject& extra);

}  // namespace tare
