#include "graph/config/dialects.h"

#include <fmt/format.h>

#include <array>
#include <sstream>

#include "base/error.h"
#include "base/lists.h"
#include "graph/config/toml.h"
#include "io/pasted_json.h"
#include "io/yaml.h"
#include "text/regex.h"

namespace tare {
namespace {

Json parse_toml(const std::string& text, const Path& path) {
  // toml++ limits the depth of brackets, but recurses into each part of a dotted key.
  if (Regex(R"((?:\.[ \t]*+(?:"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'|[\w-]++)[ \t]*+){32})", path).matches(text))
    throw Error({.file = path, .cause = "a key has more than 32 parts", .remedy = "check that it is a build config"});
  std::ostringstream json;
  try {
    json << toml::json_formatter(toml::parse(text));
  } catch (const toml::parse_error& error) {
    throw Error({.file = path,
                 .place = fmt::format("line {}", error.source().begin.line),
                 .cause = fmt::format("it is not valid TOML: {}", error.description()),
                 .remedy = "correct it"});
  }
  return parse_json(json.str(), JsonSyntax::kLenient, path);
}

}  // namespace

Field parse_config(const std::string& text, const Path& path) {
  const auto has = [&](std::string_view pattern) { return Regex(pattern, path).matches(text); };
  if (!has(R"(^[ \t]*+\{?[ \t]*+"\w++"[ \t]*+:)")) {
    if (has(R"(^[ \t]*+(\[\[?[\w.]++\]\]?[ \t]*+(#.*)?\r?$|[\w.]++[ \t]*+=))")) return {parse_toml(text, path), path};
    // Prototxt may also have a colon before each brace, and then only the file's name tells it from YAML.
    if (has(R"(^[ \t]*+\w++[ \t]*+[{<])") ||
        contains(std::array{".prototxt", ".pbtxt", ".textproto"}, path.extension()))
      return {parse_prototxt(text, path), path};
  }
  if (has(R"(^["']?(quant|model_type|input|compiler|npu_mode)["']?:)") && !has(R"(^[ \t]*\{[ \t]*($|//|#))"))
    return parse_yaml(text, path);
  return parse_pasted_json(text, path);
}

}  // namespace tare
