// The file that --html names.
#pragma once

#include <string>
#include <string_view>

#include "io/field.h"
#include "tare/tare.h"

namespace tare {

// Before the work. Only an empty file or an earlier page of this command may be replaced.
void check_page_path(std::string_view command, const std::string& path);
// Adds a line to the summary. The path may have been taken during the work, which must cost neither that file nor the
// result, and so gives a warning.
void write_page(std::string_view command, const std::string& path, std::string (*page)(const Field&), Report& report);

}  // namespace tare
