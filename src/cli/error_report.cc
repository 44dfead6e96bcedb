#include "cli/error_report.h"

#include <span>
#include <string_view>

#include "base/error.h"
#include "io/json.h"
#include "report/summary.h"

namespace tare {

bool asks_for_json(int count, char** arguments) {
  for (const std::string_view word : std::span(arguments, count)) {
    if (word == "--") break;
    if (word == "--json") return true;
  }
  return false;
}

std::string error_json(const Problem& problem) {
  // Any path fits, but a cause may quote a line of any length.
  const auto text = [](const std::string& part) {
    constexpr size_t kLongest = 8192;
    return part.size() <= kLongest ? part : printable(part, kLongest);
  };
  const JsonObject error{{"file", text(problem.file)},
                         {"place", text(problem.place)},
                         {"cause", text(problem.cause)},
                         {"remedy", text(problem.remedy)}};
  return dump_json(Json(JsonObject{{"report_version", kReportVersion}, {"error", error}}), 2);
}

}  // namespace tare
