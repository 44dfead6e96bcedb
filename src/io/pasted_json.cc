#include "io/pasted_json.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"
#include "io/text_file.h"

namespace tare {
namespace {

// None of these has a meaning in a setting or a module's name.
std::string to_ascii_punctuation(std::string_view text) {
  constexpr auto kReplacements = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"\u201C", "\""},
      {"\u201D", "\""},
      {"\u201E", "\""},
      {"\u00A0", " "},
      {"\u202F", " "},
      {"\u3000", " "},
      {"\u200B", ""},
      {"\uFEFF", ""},
  });
  std::string plain;
  while (!text.empty()) {
    const auto* found =
        std::ranges::find_if(kReplacements, [&](const auto& pair) { return text.starts_with(pair.first); });
    plain += found != kReplacements.end() ? found->second : text.substr(0, 1);
    text.remove_prefix(found != kReplacements.end() ? found->first.size() : 1);
  }
  return plain;
}

}  // namespace

std::string read_pasted_text(const Path& path, int64_t max_bytes) {
  return to_ascii_punctuation(read_text(path, max_bytes));
}

std::string without_fences(const std::string& text) {
  if (!text.starts_with("```") && text.find("\n```") == std::string::npos) return text;
  std::string inner;
  bool inside = false;
  for (const std::string_view line : lines_of(text)) {
    if (line.starts_with("```")) {
      inside = !inside;
    } else if (inside) {
      inner += line;
    }
    inner += '\n';
  }
  return inner;
}

std::string without_table_pipes(const std::string& text) {
  if (!trim(text).starts_with('|') && text.find("\n| {") == std::string::npos) return text;
  std::string cells;
  for (std::string_view line : lines_of(text)) {
    if (trim(line).starts_with('|')) {
      line.remove_prefix(line.find('|') + 1);
      const bool is_rule = line.find_first_not_of("|-: \t") == std::string_view::npos;
      line = is_rule ? "" : line.substr(0, line.find_last_not_of("| \t") + 1);
    }
    cells.append(line).append(1, '\n');
  }
  return cells;
}

Field parse_pasted_json(std::string_view text, const Path& path) {
  // The object starts at the first brace that is not in a comment line.
  size_t first = std::string_view::npos;
  for (const std::string_view line : lines_of(text)) {
    if (line.find('{') == std::string_view::npos || trim(line).starts_with('#') || trim(line).starts_with("//"))
      continue;
    first = trim(text).starts_with("/*") ? 0 : text.find('{', line.data() - text.data());
    break;
  }
  if (first == std::string_view::npos) {
    throw Error({.file = path, .cause = "it holds no JSON object", .remedy = "give the whole file, from { to }"});
  }
  // Quoted keys outside the braces mean that the paste lost its outermost ones. The parser then names the place.
  const auto is_prose = [](std::string_view part) { return part.find("\":") == std::string_view::npos; };
  const size_t end = text.rfind('}') + 1;
  const size_t start = is_prose(text.substr(0, first)) ? first : 0;
  const size_t length = end > first && is_prose(text.substr(end)) ? end - start : std::string_view::npos;
  const int64_t line = 1 + std::ranges::count(text.substr(0, start), '\n');
  return {parse_json(text.substr(start, length), JsonSyntax::kLenient, path, line), path};
}

}  // namespace tare
