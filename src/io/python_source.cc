#include "io/python_source.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/strings.h"
#include "io/file_kinds.h"

namespace tare {
namespace {

// A statement with one of these in a name looks in the model's folder.
constexpr auto kLookups = std::to_array<std::string_view>(
    {"vocab", "merges", "cached_file", "hf_hub_download", "name_or_path", "model_path", "subfolder", "__file__"});
// Files of these kinds serve only a model, wherever its code names them.
constexpr auto kModelKinds =
    std::to_array<std::string_view>({".tiktoken", ".model", ".spm", ".jinja", ".ttf", ".cpp", ".cu"});
constexpr size_t kLongestModuleName = 1024;

struct Statement {
  std::vector<std::string_view> words;  // Dotted names, keywords and commas.
  std::vector<std::string_view> strings;
};

bool is_word_character(unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.' || c >= 0x80; }

// Takes a string literal off the text, and returns what is between its quotes.
std::string_view take_string(std::string_view& text) {
  const bool is_long = text.size() >= 3 && text[1] == text[0] && text[2] == text[0];
  const std::string_view quote = text.substr(0, is_long ? 3 : 1);
  size_t end = quote.size();
  while (end < text.size() && !text.substr(end).starts_with(quote) && (is_long || text[end] != '\n')) {
    end += text[end] == '\\' ? 2 : 1;
  }
  const std::string_view inner = text.substr(quote.size(), end - quote.size());
  text.remove_prefix(std::min(end + quote.size(), text.size()));
  return inner;
}

Statement take_statement(std::string_view& text) {
  Statement statement;
  int64_t depth = 0;
  while (!text.empty()) {
    const char first = text[0];
    size_t length = 1;
    if (first == '"' || first == '\'') {
      statement.strings.push_back(take_string(text));
      continue;
    }
    if (first == '#') length = text.find('\n');
    if (first == '\\') length = text.starts_with("\\\r\n") ? 3 : 2;
    if (is_word_character(first)) length = std::ranges::find_if_not(text, is_word_character) - text.begin();
    if (is_word_character(first) || first == ',') statement.words.push_back(text.substr(0, length));
    if (first == '(' || first == '[' || first == '{') ++depth;
    if (first == ')' || first == ']' || first == '}') --depth;
    text.remove_prefix(std::min(length, text.size()));
    if (depth <= 0 && (first == '\n' || first == ';')) break;
  }
  return statement;
}

void add_imports(std::span<const std::string_view> words, std::vector<std::string>& modules) {
  const size_t keyword = std::ranges::find(words, "import") - words.begin();
  if (keyword == words.size()) return;
  std::string package;
  if (keyword >= 2 && words[keyword - 2] == "from") {
    package = words[keyword - 1].substr(0, kLongestModuleName);
    modules.push_back(package);
    if (!package.ends_with('.')) package += '.';
  }
  for (size_t index = keyword + 1; index < words.size(); ++index) {
    if (index == keyword + 1 || words[index - 1] == ",") modules.push_back(package + std::string(words[index]));
  }
}

void add_paths(const Statement& statement, std::vector<std::string>& paths) {
  const auto is_lookup = [](std::string_view word) { return has_any_part(lower_case(word), kLookups); };
  const bool looks_up = std::ranges::any_of(statement.words, is_lookup);
  for (const std::string_view text : statement.strings) {
    if (text.size() <= kLongestModuleName && (looks_up || ends_with_any(text, kModelKinds))) paths.emplace_back(text);
  }
}

// transformers finds relative imports line by line, so it also wants those in a docstring.
void add_quoted_imports(std::string_view text, std::vector<std::string>& modules) {
  for (const std::string_view line : split(text, '\n')) {
    std::string_view code = trim(line);
    if (code.starts_with("from .")) add_imports(take_statement(code).words, modules);
  }
}

}  // namespace

PythonNeeds scan_python(std::string_view source) {
  PythonNeeds needs;
  if (source.starts_with("\xEF\xBB\xBF")) source.remove_prefix(3);
  while (!source.empty()) {
    const Statement statement = take_statement(source);
    add_imports(statement.words, needs.modules);
    add_paths(statement, needs.paths);
    for (const std::string_view text : statement.strings) add_quoted_imports(text, needs.modules);
  }
  std::erase_if(needs.modules, [](const std::string& module) { return module.size() > kLongestModuleName; });
  return needs;
}

}  // namespace tare
