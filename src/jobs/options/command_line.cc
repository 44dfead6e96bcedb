#include "jobs/options/command_line.h"

#include <fmt/format.h>

#include "base/ranks.h"
#include "graph/quantize/recipe.h"
#include "jobs/options/table.h"
#include "report/shell_word.h"

namespace tare {
namespace {

std::string flag_with(std::string_view name, std::string_view value) {
  if (value.empty()) return " " + shell_word(name);
  return fmt::format(" {}{}{}", shell_word(name), value.starts_with('-') ? '=' : ' ', shell_word(value));
}

std::string words_for(const Option& option, const std::string& value) {
  if (option.is_positional()) return " " + shell_path(value);
  if (option.syntax != Option::Syntax::kOwnFlags) {
    return value.empty() && !std::holds_alternative<bool*>(option.target) ? "" : flag_with(option.name, value);
  }
  const size_t equals = value.find('=');
  if (equals == std::string::npos || equals + 1 == value.size()) return flag_with("--" + value, "");
  return flag_with("--" + value.substr(0, equals), value.substr(equals + 1));
}

template <class Options>
std::string command_with(std::string_view command, Options options) {
  // The number of ranks shapes a calibration's bytes. The user has to add where they run.
  std::string line = world().count() > 1 ? fmt::format("mpirun -n {} --bind-to none ", world().count()) : "";
  line += fmt::format("tare {}", command);
  for (const Option& option : option_table(options)) {
    for (const std::string& value : option.values()) line += words_for(option, value);
  }
  return line;
}

}  // namespace

std::string command_line(const QuantizeOptions& options) { return command_with("quantize", options); }
std::string command_line(const CompareOptions& options) { return command_with("compare", options); }
std::string command_line(const EvaluateOptions& options) { return command_with("eval", options); }

std::string command_line(const BuildOptions& options) {
  BuildOptions merged = options;
  merged.input = merged.output_dir = merged.output_name = "";
  merged.settings.clear();
  const std::vector<std::string> settings = all_settings(options);
  for (auto setting = settings.begin(); setting != settings.end(); ++setting) {
    // The last value of a field counts, and the parser would refuse a second --input.
    const std::string start = setting->substr(0, setting->find('=')) + "=";
    const auto sets_it = [&](const std::string& later) { return later.starts_with(start); };
    if (std::none_of(setting + 1, settings.end(), sets_it)) merged.settings.push_back(*setting);
  }
  return command_with("build", merged);
}

}  // namespace tare
