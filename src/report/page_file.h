// Writes the page that --html names.
#pragma once

#include <string>
#include <string_view>

#include "io/field.h"
#include "tare/tare.h"

namespace tare {

// Call this before the work. Only an empty file or an earlier page of this command may be replaced.
void check_page_path(std::string_view command, const std::string& path);
// Also adds a line to the summary. If another file has appeared at the path during the work, this only warns, so that
// neither that file nor the result is lost.
void write_page(std::string_view command, const std::string& path, std::string (*page)(const Field&), Report& report);

}  // namespace tare
