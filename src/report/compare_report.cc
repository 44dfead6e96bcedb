#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/strings.h"
#include "report/output_report.h"
#include "report/report_json.h"
#include "report/report_parts.h"
#include "report/reports.h"
#include "report/summary.h"

namespace tare {
namespace {

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json row_json(const std::string& algo, int64_t size, const Serving& serving) {
  Json row = JsonObject{{"algo", algo}, {"total_size", size}};
  add_claims(serving.claims, row);
  row.erase("gpu");
  row["native"] = serving.claims.usage.uses.empty() ? Json() : Json(serving.native);
  row["gpus"] = or_null(serving.gpus);
  row["kv_cache_tokens"] = or_null(serving.cache_tokens);
  row["reason"] = serving.objection.empty() ? Json() : Json(serving.objection);
  return row;
}

Json candidate_json(const Candidate& candidate) {
  Json row = row_json(candidate.job.algo, candidate.total_size, candidate.serving);
  row["format"] = describe(candidate.scheme);
  row["layout"] = candidate.layout;
  if (candidate.measured) {
    row["kl"] = candidate.measured->kl.mean;
    row["kl_stderr"] = candidate.measured->kl.standard_error;
    row["top1_agreement"] = candidate.measured->top1_agreement;
    row["computed_as"] = computed_as_json(candidate.computed_as, candidate.serving.claims);
  }
  row["warnings"] = candidate.warnings;
  row["command"] = candidate.command;
  return row;
}

Json text_json(const Windows& text) {
  return JsonObject{{"source", text.source}, {"samples", text.windows.size()}, {"tokens", text.tokens()}};
}

std::string short_count(int64_t count) {
  if (count >= 1'000'000) return fmt::format("{:.1f}M", static_cast<double>(count) / 1e6);
  return fmt::format("{}k", count / 1000);
}

TextRow table_row(const Field& row, const std::string& name, bool has_gpu, bool measured) {
  const auto or_dash = [&](std::string_view key, const auto& format) {
    return row[key].present() ? format(row[key]) : "-";
  };
  TextRow cells{name, format_size(row["total_size"].integer())};
  if (has_gpu) {
    cells.push_back(or_dash("gpus", text_of));
    cells.push_back(or_dash("kv_cache_tokens", [](const Field& tokens) { return short_count(tokens.integer()); }));
  }
  cells.push_back(or_dash("native", text_of));
  if (measured) {
    cells.push_back(or_dash("kl", [](const Field& kl) { return fmt::format("{:#.3g}", kl.number()); }));
    cells.push_back(
        or_dash("top1_agreement", [](const Field& share) { return fmt::format("{:.1f}%", 100 * share.number()); }));
  }
  const std::string engines = text_of(row["engines"]);
  cells.push_back(engines.empty() ? "none" : engines);
  return cells;
}

std::string comparison_summary(const Field& report) {
  const Field gpu = report["gpu"];
  std::string text = text_of(report["model"]) + (gpu.present() ? " on " + gpu.string() : "") + "\n\n";
  text += aligned_table(comparison_table(report), "  ", true) + "\n";
  for (const auto& [label, key] : {std::pair("not served", "candidates"), {"ruled out", "ruled_out"}}) {
    for (const std::string& line : reasons_of(report[key])) text += fmt::format("  {:<14}{}\n", label, line);
  }
  if (const std::string note = method_note(report); !note.empty()) text += fmt::format("  {:<14}{}\n", "KL", note);
  text += summary_line("native", "yes if the GPU multiplies in the scheme's format; otherwise it only saves memory");
  text += summary_line("engines", "those that load the scheme's default layout; --target ENGINE tries other layouts");
  if (!gpu.present())
    text += summary_line("GPUs", "pass --gpu NAME to see how many each scheme needs, and which are native there");
  if (!report["recommended"].present()) return text + summary_line("recommended", "none: " + report["reason"].string());
  text += summary_line("recommended", report["recommended"].string());
  text += summary_line("chosen by", report["reason"].string());
  return text + fmt::format("\n{}\n", report["recommended_command"].string());
}

}  // namespace

std::vector<TextRow> comparison_table(const Field& report) {
  const bool has_gpu = report["gpu"].present();
  const bool measured = report["kl_text"].present();
  TextRow head{"scheme", "size"};
  if (has_gpu) head.insert(head.end(), {"GPUs", "KV tokens"});
  head.emplace_back("native");
  if (measured) head.insert(head.end(), {"KL", "top-1"});
  head.emplace_back("engines");
  const Field source = report["source"];
  std::vector<TextRow> table{head,
                             table_row(source, fmt::format("source ({})", text_of(source["algo"])), has_gpu, measured)};
  for (const Field& row : report["candidates"].items()) {
    table.push_back(table_row(row, text_of(row["algo"]), has_gpu, measured));
  }
  return table;
}

std::vector<std::string> reasons_of(const Field& rows) {
  std::vector<std::string> reasons;
  std::vector<std::vector<std::string>> schemes;
  for (const Field& row : rows.items()) {
    if (!row["reason"].present()) continue;
    const std::string reason = text_of(row["reason"]);
    const auto index = std::ranges::find(reasons, reason) - reasons.begin();
    if (index == std::ssize(reasons)) reasons.push_back(reason);
    schemes.resize(reasons.size());
    schemes[index].push_back(text_of(row["algo"]));
  }
  for (size_t i = 0; i < reasons.size(); ++i) reasons[i].insert(0, comma_list(schemes[i]) + ": ");
  return reasons;
}

std::string method_note(const Field& report) {
  const Field text = report["kl_text"];
  if (!text.present()) return "";
  std::string note = fmt::format(
      "measured on {} tokens of {}, after a short GPTQ run on {} other tokens; a full quantize run may halve it",
      text["tokens"].integer(), text["source"].string(), report["calibration"]["tokens"].integer());
  std::string usual;
  for (const Field& row : report["candidates"].items()) {
    if (!row["computed_as"].present()) continue;
    const std::string engine = text_of(row["computed_as"]);
    if (usual.empty()) note += "; computed as " + (usual = engine);
    if (engine != usual) note += fmt::format(", but {} as {}", text_of(row["algo"]), engine);
  }
  return note;
}

Report compare_report(const std::string& model, const Shortlist& list, const std::optional<TrialTexts>& texts,
                      const DeviceChoice& device, const std::string& command) {
  const Recommendation chosen = recommend(list);
  const Gpu* gpu = list.source.claims.gpu;
  JsonArray ruled_out;
  for (const auto& [algo, reason] : list.ruled_out)
    ruled_out.emplace_back(JsonObject{{"algo", algo}, {"reason", reason}});
  std::vector<std::string> warnings = list.warnings;
  if (chosen.candidate != nullptr) {
    for (const std::string& warning : chosen.candidate->warnings) add_once(warnings, warning);
  }
  Json json = JsonObject{{"report_version", kReportVersion},
                         {"model", model},
                         {"gpu", gpu != nullptr ? Json(gpu->name) : Json()},
                         {"source", row_json(list.source_format, list.source_size, list.source)},
                         {"candidates", mapped(list.candidates, candidate_json)},
                         {"ruled_out", std::move(ruled_out)}};
  if (texts) {
    json["calibration"] = text_json(texts->calibration);
    json["kl_text"] = text_json(texts->held_out);
  }
  json["recommended"] = chosen.candidate != nullptr ? Json(chosen.candidate->job.algo) : Json();
  json["reason"] = chosen.reason;
  json["recommended_command"] = chosen.candidate != nullptr ? Json(chosen.candidate->command) : Json();
  json["command"] = command;
  json["warnings"] = warnings;
  const std::string device_line = add_device(device, json);
  Report report{.json = dump_json(json, 2), .warnings = warnings};
  report.summary = comparison_summary(read_back(report));
  if (texts) report.summary.insert(report.summary.rfind("  recommended "), device_line);
  return report;
}

}  // namespace tare
