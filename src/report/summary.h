// The two-column summaries that commands print.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/strings.h"

namespace tare {

// This is the version of the JSON that commands print. Within a version, keys are only ever added.
inline constexpr int kReportVersion = 1;

inline std::string summary_line(std::string_view label, std::string_view value) {
  return fmt::format("  {:<14}{}\n", label, printable(value));
}

// `errors` has each layer's name and relative weight error.
inline std::string worst_layers(std::vector<std::pair<std::string, double>> errors) {
  constexpr size_t kShown = 3;
  std::ranges::stable_sort(errors, std::greater(), &std::pair<std::string, double>::second);
  std::string lines;
  for (size_t i = 0; i < std::min(kShown, errors.size()); ++i) {
    lines += summary_line(i == 0 ? "worst layers" : "",
                          fmt::format("{:.1f}% weight error in {}", 100 * errors[i].second, errors[i].first));
  }
  return lines;
}

}  // namespace tare
