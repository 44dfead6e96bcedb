#include "pipeline/options/option_checks.h"
#include "report/pages.h"
#include "report/report_json.h"
#include "report/summary.h"

namespace tare {

void check_page_path(std::string_view command, const std::string& path) {
  require_replaceable("--html", path, fmt::format("page that {} wrote", command),
                      [&](std::string_view start) { return start.starts_with(page_start(command)); });
}

void write_page(std::string_view command, const std::string& path, std::string (*page)(const Field&), Report& report) {
  try {
    check_page_path(command, path);
  } catch (const Error& error) {
    report.warnings.push_back(fmt::format("the page was not written: {}: {}", path, error.problem().cause));
    add_keys({{"warnings", report.warnings}}, report);
    return;
  }
  replace_file(real_path(path), page(read_back(report)));
  report.summary += summary_line("report", path);
}

}  // namespace tare
