#include <fmt/format.h>

#include <algorithm>

#include "report/report_parts.h"
#include "report/reports.h"
#include "report/summary.h"

namespace tare {
namespace {

Json verification_json(const Verification& result) {
  JsonArray findings;
  for (const Finding& finding : result.findings.all()) {
    findings.emplace_back(JsonObject{{"severity", finding.is_error ? "error" : "warning"},
                                     {"file", finding.file},
                                     {"tensor", finding.tensor.empty() ? Json() : Json(finding.tensor)},
                                     {"message", finding.message}});
  }
  JsonArray unchecked;
  for (const auto& [what, why] : result.findings.unchecked()) {
    unchecked.emplace_back(JsonObject{{"what", what}, {"why", why}});
  }
  Json layout = result.is_onnx ? Json("onnx") : Json();
  if (result.checkpoint) layout = result.checkpoint->layout().name();
  Json json = JsonObject{{"report_version", kReportVersion},
                         {"device", device_label()},
                         {"ok", result.findings.error_count() == 0},
                         {"layout", layout},
                         {"engines", JsonArray()},
                         {"findings", std::move(findings)},
                         {"notes", result.findings.notes()},
                         {"unchecked", std::move(unchecked)},
                         {"weight_errors", JsonObject(result.errors.begin(), result.errors.end())}};
  if (result.claims) add_claims(*result.claims, json);
  return json;
}

std::string verification_summary(const std::string& name, const Verification& result) {
  constexpr size_t kShown = 20;
  std::vector<Finding> findings = result.findings.all();
  std::ranges::stable_partition(findings, &Finding::is_error);
  std::string text;
  for (const Finding& finding : std::span(findings).first(std::min(kShown, findings.size()))) {
    text +=
        fmt::format("{}: {}: {}{}\n", finding.is_error ? "error" : "warning", printable(finding.file),
                    finding.tensor.empty() ? "" : printable(finding.tensor) + ": ", printable(finding.message, 1000));
  }
  if (findings.size() > kShown) text += fmt::format("and {} more, which --json lists\n", findings.size() - kShown);
  const int64_t errors = result.findings.error_count();
  text += fmt::format("{} {}: {}, {}\n", printable(name), errors == 0 ? "passed" : "FAILED", counted(errors, "error"),
                      counted(std::ssize(findings) - errors, "warning"));
  if (errors == 0 && result.claims) text += claims_summary(*result.claims);
  for (const std::string& note : result.findings.notes()) text += summary_line("note", note);
  text += worst_layers(result.errors);
  std::string_view label = "not checked";
  for (const auto& [what, why] : result.findings.unchecked()) {
    text += summary_line(std::exchange(label, ""), fmt::format("{} ({})", what, why));
  }
  return text;
}

}  // namespace

Report verify_report(const std::string& name, const Verification& result, std::vector<std::string> warnings) {
  return {.json = dump_json(verification_json(result), 2),
          .summary = verification_summary(name, result),
          .warnings = std::move(warnings),
          .passed = result.findings.error_count() == 0};
}

}  // namespace tare
