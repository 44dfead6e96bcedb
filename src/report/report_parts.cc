#include "report/report_parts.h"

#include <fmt/format.h>

#include <vector>

#include "report/summary.h"

namespace tare {

void ReportParts::add(std::string_view key, Json value, std::string_view label, std::string_view text) {
  json_[key] = std::move(value);
  if (!text.empty()) summary_ += summary_line(label, text);
}

void ReportParts::add_counts(std::string_view key, std::string_view label,
                             const std::map<std::string, int64_t>& counts) {
  const auto words = mapped(counts, [](const auto& entry) { return fmt::format("{} {}", entry.second, entry.first); });
  add(key, JsonObject(counts.begin(), counts.end()), label, comma_list(words));
}

void ReportParts::add_field_notes(const FieldNotes& notes) {
  add("hardware_fields", notes.hardware, "NPU only", comma_list(notes.hardware));
  JsonArray replaced;
  for (const auto& [field, instead] : notes.replaced) {
    summary_ += summary_line(replaced.empty() ? "in place of" : "", fmt::format("{}: {}", field, instead));
    replaced.emplace_back(JsonObject{{"field", field}, {"instead", instead}});
  }
  add("replaced_fields", replaced);
}

std::string aligned_table(const std::vector<TextRow>& table, std::string_view indent, bool has_figures) {
  std::vector<size_t> widths(table[0].size());
  for (const TextRow& row : table) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const TextRow& row : table) {
    text += indent;
    for (size_t i = 0; i + 1 < row.size(); ++i)
      text += fmt::format(fmt::runtime(has_figures && i > 0 ? "{:>{}}  " : "{:<{}}  "), row[i], widths[i]);
    text += row.back() + "\n";
  }
  return text;
}

std::string bits_line(const StoredSize& all, const StoredSize& quantized, size_t quantized_layers) {
  const std::string inside = quantized.weights > 0 ? fmt::format("{:.2f} in the {} quantized layers, ",
                                                                 quantized.bits_per_weight(), quantized_layers)
                                                   : "";
  return summary_line("bits/weight", fmt::format("{}{:.2f} overall", inside, all.bits_per_weight()));
}

std::string add_device(const DeviceChoice& device, Json& report) {
  const std::string& note = device.note();
  report["device"] = device_label();
  report["device_note"] = note.empty() ? Json() : Json(note);
  return summary_line("device", device_label() + (note.empty() ? "" : " (" + note + ")"));
}

}  // namespace tare
