#include "report/stored_paths.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "io/local_paths.h"

namespace tare {
namespace {

using Replacements = std::vector<std::pair<std::string, std::string>>;

void replace_in(Json& value, const Replacements& replacements) {
  if (auto* members = value.get_ptr<JsonObject*>()) {
    for (auto& [key, member] : *members) replace_in(member, replacements);
  } else if (auto* items = value.get_ptr<JsonArray*>()) {
    for (Json& item : *items) replace_in(item, replacements);
  } else if (auto* text = value.get_ptr<std::string*>()) {
    for (const auto& [from, to] : replacements) {
      for (size_t at = text->find(from); at != std::string::npos; at = text->find(from, at + to.size())) {
        text->replace(at, from.size(), to);
      }
    }
  }
}

// Gives the text as a report holds it, with any bytes that are not UTF-8 replaced.
std::string as_reported(const std::string& text) {
  return parse_json(dump_json(text), JsonSyntax::kStrict, "a path").get_ref<const std::string&>();
}

std::string last_part(const std::string& path) {
  if (path.starts_with("./") && path.rfind('/') == 1) return path;  // It names no folder.
  return last_component(path);
}

}  // namespace

QuantizeOptions without_folders(QuantizeOptions options) {
  if (path_exists(options.model)) options.model = last_part(options.model);
  for (std::string* path : {&options.output, &options.adapter, &options.recipe, &options.calib})
    *path = last_part(*path);
  return options;
}

void shorten_paths(std::vector<std::string> paths, Json& report) {
  std::erase_if(paths, [](const std::string& path) { return last_part(path).empty() || last_part(path) == path; });
  // One path may begin another, so the longer goes first.
  std::ranges::sort(paths, std::greater(), &std::string::size);
  Replacements replacements;
  for (const std::string& path : paths) {
    replacements.emplace_back(as_reported(path), as_reported(last_part(path)));
    replacements.emplace_back(as_reported(printable(path)), as_reported(printable(last_part(path))));
  }
  replace_in(report, replacements);
}

}  // namespace tare
