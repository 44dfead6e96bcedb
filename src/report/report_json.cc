#include "report/report_json.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"

namespace tare {

Field read_back(const Report& report) {
  return {parse_json(report.json, JsonSyntax::kStrict, "the report"), "the report"};
}

void add_keys(const JsonObject& keys, Report& report) {
  Json json = parse_json(report.json, JsonSyntax::kStrict, "the report");
  json.update(keys);
  report.json = dump_json(json, 2);
}

std::string text_of(const Field& value) {
  const Json& json = value.json();
  if (const auto* text = json.get_ptr<const std::string*>()) return printable(*text, 2000);
  if (const auto* real = json.get_ptr<const double*>()) return fmt::format("{:.6g}", *real);
  if (const auto* flag = json.get_ptr<const bool*>()) return *flag ? "yes" : "no";
  std::vector<std::string> parts;
  if (json.is_array()) {
    parts = strings_of(value);
  } else if (json.is_object()) {
    for (const auto& [key, member] : value.members()) {
      if (const std::string text = text_of(member); !text.empty()) parts.push_back(printable(key) + ": " + text);
    }
  } else {
    return json.is_null() ? "" : dump_json(json);
  }
  const size_t shown = std::min<size_t>(parts.size(), kMostItemsShown);
  return comma_list({parts.begin(), parts.begin() + shown}) +
         (shown < parts.size() ? fmt::format(" and {} more", parts.size() - shown) : "");
}

std::vector<std::string> strings_of(const Field& list) {
  return list.present() ? mapped(list.items(), text_of) : std::vector<std::string>();
}

}  // namespace tare
