#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "base/error.h"

namespace tare {

// Of the JSON that commands print. Within a version, keys are only ever added.
inline constexpr int kReportVersion = 1;

// One line of a summary's two columns.
inline std::string summary_line(std::string_view label, std::string_view value) {
  return fmt::format("  {:<14}{}\n", label, printable(value));
}

}  // namespace tare
