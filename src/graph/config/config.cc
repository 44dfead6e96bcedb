#include "graph/config/config.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/nearest.h"
#include "base/strings.h"
#include "graph/config/limits.h"
#include "io/pasted_json.h"
#include "io/yaml.h"
#include "text/regex.h"

namespace tare {
namespace {

constexpr int64_t kMaxConfigBytes = 16 * kMiB;

Field parse_config(const Path& path) {
  const std::string text = without_fences(without_table_pipes(read_pasted_text(path, kMaxConfigBytes)));
  if (Regex(R"(^\s*(\[\[?[a-z_.]+\]\]?\s*$|[a-z_]+ *= |[a-z_]+ *\{))").matches(text) &&
      !Regex(R"(^\s*\{)").matches(text)) {
    throw Error({.file = path, .cause = "it looks like TOML or prototxt", .remedy = "write it as JSON or YAML"});
  }
  if (Regex(R"(^["']?(quant|model_type|input|compiler|npu_mode)["']?:)").matches(text) &&
      !Regex(R"(^[ \t]*\{[ \t]*($|//|#))").matches(text)) {
    return parse_yaml(text, path);
  }
  return parse_pasted_json(text, path);
}

}  // namespace

Path BuildConfig::locate(const Field& path) const {
  Path given = path.string();
  Path beside = Path(root.file()).parent_path() / given;
  if (path_exists(given)) return given;
  if (!given.empty() && path_exists(beside)) return beside;
  path.fail(fmt::format("\"{}\" is neither in the working folder nor beside the config", given.string()),
            "correct the path, or run from the folder that it starts in");
}

void BuildConfig::note(const std::string& field, const std::string& instead) {
  const std::pair entry(field, instead);
  if (std::ranges::count(notes.replaced, entry) == 0) notes.replaced.push_back(entry);
}

bool looks_like_build_config(const std::string& text) {
  return Regex(R"(\b(input_configs|npu_mode|target_hardware)["']?\s*:|\bQuantONNX\b)").matches(text);
}

BuildConfig read_build_config(const Path& path, const std::vector<std::string>& settings) {
  const Json normalized = normalize_config(path.empty() ? Field(JsonObject(), "") : parse_config(path), settings);
  const Field root(normalized, path);
  check_config_limits(root);
  return {root, notes_on(normalized)};
}

std::vector<Field> items_of(const Field& list) { return list.present() ? list.items() : std::vector<Field>(); }

std::vector<float> floats_of(const Field& list) {
  std::vector<float> values;
  for (const Field& item : items_of(list)) values.push_back(static_cast<float>(item.number()));
  return values;
}

std::vector<int64_t> integers_of(const Field& list) {
  std::vector<int64_t> values;
  for (const Field& item : items_of(list)) values.push_back(item.integer());
  return values;
}

ElementType type_named(const Field& field) {
  const std::string name = field.string_or("");
  for (int32_t number = 1; number <= static_cast<int32_t>(ElementType::kBf16); ++number) {
    if (element_name(static_cast<ElementType>(number)) == name) return static_cast<ElementType>(number);
  }
  return ElementType::kNone;
}

std::vector<Field> entries_for(const Field& list, const std::vector<Port>& ports) {
  std::vector<std::string> names{kEveryTensor};
  for (const Port& port : ports) names.push_back(port.name);
  std::map<std::string, Field> by_name;
  for (const Field& entry : items_of(list)) {
    const Field name = entry["tensor_name"];
    if (std::ranges::count(names, name.string()) == 0) refuse_name(name, name.string(), "input or output", names);
    if (!by_name.emplace(name.string(), entry).second) name.fail("another entry has this name too", "keep one");
  }
  by_name.emplace(kEveryTensor, Field(Json(), list.file()));
  std::vector<Field> entries;
  entries.reserve(ports.size());
  for (const Port& port : ports) entries.push_back(by_name.at(by_name.contains(port.name) ? port.name : kEveryTensor));
  return entries;
}

void refuse_name(const Field& field, const std::string& name, std::string_view kind,
                 const std::vector<std::string>& names) {
  field.fail(fmt::format("the model has no such {}: \"{}\"", kind, name),
             suggest(name, names, "use one of its own: " + some_of(names)));
}

}  // namespace tare
