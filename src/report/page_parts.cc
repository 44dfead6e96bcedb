#include "report/page_parts.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "base/error.h"
#include "base/name_pattern.h"
#include "base/named.h"
#include "base/strings.h"

namespace tare {
namespace {

constexpr size_t kMostItems = 40;

Html rest_of(size_t count) {
  return count > kMostItems ? Html::of("<p>{} more are in the JSON report.</p>", count - kMostItems) : Html();
}

}  // namespace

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
  const size_t shown = std::min(parts.size(), kMostItems);
  return comma_list({parts.begin(), parts.begin() + shown}) +
         (shown < parts.size() ? fmt::format(" and {} more", parts.size() - shown) : "");
}

std::vector<std::string> strings_of(const Field& list) {
  std::vector<std::string> strings;
  if (list.present()) std::ranges::transform(list.items(), std::back_inserter(strings), text_of);
  return strings;
}

Html headline(const Facts& figures) {
  Html items;
  for (const auto& [label, value] : figures) {
    if (!value.empty()) items += Html::of("<div><b>{}</b> <small>{}</small></div>", value, label);
  }
  return Html::of("<div class=\"figures\">{}</div>\n", items);
}

Html fact_list(const Facts& facts) {
  Html items;
  for (const auto& [label, value] : facts) {
    if (!value.empty()) items += Html::of("<dt>{}<dd>{}\n", label, value);
  }
  return items.empty() ? items : Html::of("<dl>{}</dl>\n", items);
}

Html verdict(const Field& passed) {
  if (!passed.present()) return {};
  return passed.boolean() ? Html("passed") : Html::of("<span class=\"failed\">FAILED</span>");
}

Html object_table(const std::vector<Field>& objects, const Columns& columns) {
  HtmlRow head;
  for (const auto& [heading, key] : columns) head.emplace_back(heading);
  std::vector<HtmlRow> rows;
  for (const Field& object : objects | std::views::take(kMostItems)) {
    HtmlRow& row = rows.emplace_back();
    for (const auto& [heading, key] : columns) {
      row.push_back(key == "passed" ? verdict(object[key]) : text_of(object[key]));
    }
  }
  return html_table(head, rows) + rest_of(objects.size());
}

Html fallback_section(const std::vector<std::pair<std::string, Field>>& lists) {
  Html body;
  for (const auto& [reason, list] : lists) {
    std::map<std::string, std::vector<std::string>> kinds;
    for (const std::string& name : strings_of(list)) kinds[NamePattern(name).text].push_back(name);
    Html items;
    for (const auto& [pattern, names] : kinds | std::views::take(kMostItems)) {
      items += Html::of("<li>{}\n", some_of(compact_names(names)) +
                                        (names.size() > 1 ? fmt::format(" ({} in all)", names.size()) : ""));
    }
    if (!items.empty()) body += Html::of("<p>{}</p><ul>{}</ul>{}", reason, items, rest_of(kinds.size()));
  }
  return html_section("Fallbacks", {}, body.empty() ? "None." : body);
}

Html size_section(const Field& report) {
  const double total = report["total_size"].number();
  std::vector<HtmlRow> rows;
  for (const auto& [format, size] : report["size_by_format"].members()) {
    const double share = size.number() / total;
    rows.push_back({format, format_size(size.integer()), fmt::format("{:.1f}%", 100 * share),
                    Html::of("<div class=\"track\">{}</div>", html_bar(share))});
  }
  return html_section("Size by format", {}, html_table({"Format", "Size", "Share", ""}, rows));
}

Html warning_section(const Field& report) {
  const std::vector<std::string> warnings = strings_of(report["warnings"]);
  if (warnings.empty()) return {};
  Html items;
  for (const std::string& warning : warnings | std::views::take(kMostItems)) items += Html::of("<li>{}\n", warning);
  return html_section("Warnings", {}, Html::of("<ul>{}</ul>{}", items, rest_of(warnings.size())));
}

Html command_section(const Field& report) {
  return html_section("To repeat this run", {}, Html::of("<pre id=\"command\">{}</pre>", report["command"].string()));
}

}  // namespace tare
