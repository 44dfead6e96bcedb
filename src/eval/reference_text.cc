// Edits a reference table as text, because its comments would not survive a YAML library.
#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "eval/references.h"
#include "io/pasted_json.h"
#include "io/text_file.h"
#include "text/regex.h"

namespace tare {
namespace {

bool is_flattened(std::string_view text) {
  static const Regex kKeyAndRow(R"(^[^#\n]*\S:[ \t]+-[ \t]+\w+:\s)");
  static const Regex kAnywhere(R"(\S:[ \t]+-[ \t]+\w+:\s)");
  return trim(text).find('\n') == std::string_view::npos ? kAnywhere.matches(text) : kKeyAndRow.matches(text);
}

// Restores the line breaks of a table that was pasted from a web page as one paragraph.
class Unflattener {
 public:
  Unflattener(std::string_view text, const std::string& file) : file_(file) {
    for (size_t end = 0, at = 0; (at = text.find_first_not_of(" \t\r\n", end)) != std::string_view::npos;) {
      end = std::min(text.find_first_of(" \t\r\n", at), text.size());
      words_.push_back(text.substr(at, end - at));
    }
  }

  std::string yaml() {
    std::string text;
    for (size_t at = 0; at < words_.size();) {
      if (word(at).starts_with('#')) {
        text += comment(at);
      } else if (starts_model(at)) {
        text += fmt::format("{}\n", word(at++));
      } else {
        const bool first = word(at) == "-";
        if (first) ++at;
        if (!word(at).ends_with(':') || word(at + 1).empty()) refuse(at, "a field and its value should be here");
        text += fmt::format("  {} {} {}\n", first ? '-' : ' ', word(at), word(at + 1));
        at += 2;
      }
    }
    return text;
  }

 private:
  std::string_view word(size_t at) const { return at < words_.size() ? words_[at] : ""; }

  bool names_field(size_t at) const {
    constexpr auto kOthers = std::to_array<std::string_view>(
        {"accuracy", "alpha", "beta", "sigma", "num_samples", "higher_is_better", "threshold"});
    const std::string_view name = word(at).substr(0, word(at).size() - 1);
    return word(at).ends_with(':') && (contains(ReferenceSpec::kFields, name) || contains(kOthers, name));
  }
  bool starts_row(size_t at) const { return word(at) == "-" && names_field(at + 1); }
  // A comment may come between a key and its first row. Words in a comment end with a colon too, but have no slash.
  bool starts_model(size_t at) const {
    return word(at).ends_with(':') && !names_field(at) &&
           (word(at + 1) == "-"
                ? word(at + 2).ends_with(':')
                : word(at + 1).starts_with('#') && (!in_comment_ || word(at).find('/') != std::string_view::npos));
  }

  // A comment runs to the next comment, model, row or field.
  std::string comment(size_t& at) {
    in_comment_ = true;
    const auto ends = [&] {
      return at == words_.size() || word(at) == "#" || starts_model(at) || starts_row(at) || names_field(at);
    };
    std::string text(word(at++));
    if (text == "#" && at < words_.size() && word(at) != "#" && ends())
      refuse(at, "tare cannot tell how much this # comments out");
    while (!ends()) text += fmt::format(" {}", word(at++));
    in_comment_ = false;
    return text + "\n";
  }

  [[noreturn]] void refuse(size_t at, const std::string& cause) const {
    throw Error({.file = file_,
                 .place = fmt::format("word {}, \"{}\"", at + 1, printable(word(at), 60)),
                 .cause = "the table has lost its line breaks, and " + cause,
                 .remedy = "give the YAML file as it was saved"});
  }

  const std::string& file_;
  std::vector<std::string_view> words_;
  bool in_comment_ = false;
};

std::string yaml_scalar(const Json& value) {
  static const Regex kPlain(R"(\A(?!(?i:true|false|null|yes|no|on|off|y|n)\z)[A-Za-z][A-Za-z0-9_./=,;+-]*\z)");
  const auto* text = value.get_ptr<const std::string*>();
  const bool ascii = text != nullptr && std::ranges::all_of(*text, [](char c) { return c > 0; });
  return ascii && kPlain.matches(*text) ? *text : dump_json(value);
}

std::string yaml_row(const JsonObject& row, const std::string& indent, std::string_view line_end) {
  std::string text;
  for (const auto& [name, value] : row) {
    text += fmt::format("{}{} {}:", indent, text.empty() ? '-' : ' ', name);
    const auto* inner = value.get_ptr<const JsonObject*>();
    const std::string scalar =
        name == "accuracy" && value.is_number_float() ? fmt::format("{:.3f}", value.get<double>()) : yaml_scalar(value);
    text += fmt::format("{}{}", inner != nullptr ? "" : " " + scalar, line_end);
    for (const auto& [key, item] : inner != nullptr ? *inner : JsonObject()) {
      text += fmt::format("{}    {}: {}{}", indent, key, yaml_scalar(item), line_end);
    }
  }
  return text;
}

bool opens_model(std::string_view line, const std::string& key) {
  const auto opens = [&](const std::string& spelling) {
    return line.starts_with(spelling) && trim(line.substr(spelling.size())).starts_with(':');
  };
  return opens(key) || opens(dump_json(key)) || opens("'" + key + "'");
}

std::string insert_row(std::string text, const std::string& key, const JsonObject& row) {
  const std::string_view line_end = text.find("\r\n") != std::string::npos ? "\r\n" : "\n";
  if (!text.empty() && !text.ends_with('\n')) text += line_end;
  const std::vector<std::string_view> lines = split(text, '\n');
  auto line = std::ranges::find_if(lines, [&](std::string_view one) { return opens_model(one, key); });
  if (line == lines.end())
    return fmt::format("{}{}:{}{}", text, yaml_scalar(key), line_end, yaml_row(row, "  ", line_end));
  std::optional<std::string> indent;
  std::string_view last = *line;
  for (++line; line != lines.end(); ++line) {
    if (trim(*line).empty() || line->starts_with('#')) continue;
    if (!line->starts_with(' ') && !line->starts_with('-')) break;
    if (!indent && trim(*line).starts_with('-')) indent = line->substr(0, line->find('-'));
    last = *line;
  }
  return text.insert(last.data() + last.size() + 1 - text.data(), yaml_row(row, indent.value_or("  "), line_end));
}

}  // namespace

std::string unflatten_references(const std::string& text, const std::string& file) {
  return is_flattened(text) ? Unflattener(text, file).yaml() : text;
}

std::string with_reference_row(const Path& path, const std::string& key, const JsonObject& row) {
  std::string old_text = path_exists(path) ? decode_text(path, read_file(path, kMaxReferenceBytes)) : "";
  if (old_text.find('\n') == std::string::npos) unify_line_ends(old_text);
  const ReferenceTable before = path_exists(path) ? read_references(path) : ReferenceTable();
  const auto rows_of_model = [&](const ReferenceTable& table) {
    return table.find(key) != nullptr ? table.find(key)->rows.size() : 0;
  };
  std::string cause = "its layout is not one that a row can be added to";
  try {
    std::string text = insert_row(unflatten_references(old_text, path), key, row);
    const ReferenceTable after = parse_references(text, path);
    if (after.row_count() == before.row_count() + 1 && rows_of_model(after) == rows_of_model(before) + 1) return text;
  } catch (const Error& error) {
    cause += fmt::format(" ({})", error.problem().cause);
  }
  throw Error({.file = path, .cause = cause, .remedy = "save it as plain YAML, with one field on each line"});
}

}  // namespace tare
