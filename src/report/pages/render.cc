#include "report/pages/render.h"

#include <fmt/format.h>
#include <inja/inja.hpp>

#include <map>
#include <ranges>

#include "base/name_pattern.h"
#include "base/strings.h"
#include "report/report_json.h"
#include "tare/version.h"

namespace tare {
namespace {

std::string template_text(const std::string& name) {
  // clang-format off
  // NOLINTBEGIN(clang-diagnostic-c23-extensions): both compilers take #embed in C++ too.
  static const std::map<std::string, std::vector<unsigned char>> kTemplates{{"page.html", {
#embed "templates/page.html"
  }}, {"weights.html", {
#embed "templates/weights.html"
  }}, {"fallbacks.html", {
#embed "templates/fallbacks.html"
  }}, {"quantize.html", {
#embed "templates/quantize.html"
  }}, {"compare.html", {
#embed "templates/compare.html"
  }}, {"build.html", {
#embed "templates/build.html"
  }}, {"eval.html", {
#embed "templates/eval.html"
  }}, {"model_card.md", {
#embed "templates/model_card.md"
  }}, {"conversion.md", {
#embed "templates/conversion.md"
  }}, {"servers.md", {
#embed "templates/servers.md"
  }}};
  // NOLINTEND(clang-diagnostic-c23-extensions)
  // clang-format on
  return {kTemplates.at(name).begin(), kTemplates.at(name).end()};
}

// Autoescape lets control characters through.
void escape_controls_in(inja::json& value) {
  if (auto* text = value.get_ptr<std::string*>()) *text = printable(*text, text->size());
  if (!value.is_structured()) return;
  for (inja::json& part : value) escape_controls_in(part);
}

// Gives one line for each kind of name, such as every layer's first expert.
std::vector<std::string> grouped_names(const Field& list) {
  std::map<std::string, std::vector<std::string>> kinds;
  for (const std::string& name : strings_of(list)) kinds[NamePattern(name).text].push_back(name);
  return mapped(kinds | std::views::values, [](const std::vector<std::string>& names) {
    return some_of(compact_names(names)) + (names.size() > 1 ? fmt::format(" ({} in all)", names.size()) : "");
  });
}

// These take a path such as "check.passed", which may be missing. A missing variable is an error in inja.
void add_lookups(inja::Environment& env, const Field& data) {
  const auto at = [data](const inja::json* path) {
    Field field = data;
    for (const std::string_view key : split(path->get_ref<const std::string&>(), '.')) field = field[key];
    return field;
  };
  env.add_callback("has", 1, [at](inja::Arguments& args) { return !text_of(at(args[0])).empty(); });
  env.add_callback("grouped", 1, [at](inja::Arguments& args) { return grouped_names(at(args[0])); });
  // A second argument is the format of a number.
  env.add_callback("text", [at](inja::Arguments& args) {
    const std::string format = args.size() > 1 ? args[1]->get<std::string>() : "";
    return format.empty() ? text_of(at(args[0])) : fmt::format(fmt::runtime(format), at(args[0]).number());
  });
}

void add_formatters(inja::Environment& env) {
  const auto fixed = [](const inja::Arguments& args, double factor) {
    return args[0]->is_number() ? fmt::format("{:.{}f}", factor * args[0]->get<double>(), args[1]->get<int>()) : "";
  };
  env.add_callback("fixed", 2, [fixed](inja::Arguments& args) { return fixed(args, 1); });
  env.add_callback("percent", 2, [fixed](inja::Arguments& args) { return fixed(args, 100) + "%"; });
  env.add_callback("size", 1, [](inja::Arguments& args) { return format_size(args[0]->get<int64_t>()); });
  env.add_callback("verdict", 1, [](inja::Arguments& args) { return *args[0] == true ? "passed" : "FAILED"; });
  env.add_callback("member", 2, [](inja::Arguments& args) {
    return text_of(Field(Json(*args[0]), "the report")[args[1]->get_ref<const std::string&>()]);
  });
  // A page shows only the start of a long list.
  env.add_callback("shown", 1, [](inja::Arguments& args) {
    return inja::json(args[0]->begin(), args[0]->begin() + std::min<int64_t>(std::ssize(*args[0]), kMostItemsShown));
  });
  env.add_callback("more", 1, [](inja::Arguments& args) {
    const int64_t rest = std::ssize(*args[0]) - kMostItemsShown;
    return rest > 0 ? fmt::format("{} more are in the JSON report.", rest) : "";
  });
}

}  // namespace

std::string render_template(const std::string& name, const Field& report, const JsonObject& extra) {
  Json data = report.json();
  data.erase("weight_errors");  // It can have 46,000 members, and the templates get them as a map of layers.
  for (const auto& [key, value] : extra) data[key] = value;
  data["generator"] = Path(name).stem().string();
  data["tare_version"] = version();
  inja::json variables(data);
  escape_controls_in(variables);

  inja::Environment env;
  env.set_html_autoescape(name.ends_with(".html"));
  env.set_search_included_templates_in_files(false);
  env.set_include_callback(
      [&](const Path& /*folder*/, const std::string& part) { return env.parse(template_text(part)); });
  add_lookups(env, Field(std::move(data), "the report"));
  add_formatters(env);
  return env.render(template_text(name), variables);
}

}  // namespace tare
