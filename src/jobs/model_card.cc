#include "jobs/model_card.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "engines/engine.h"
#include "report/page_parts.h"
#include "report/pages.h"
#include "report/shell_word.h"
#include "tare/version.h"

namespace tare {
namespace {

// Within a code span nothing is Markdown or HTML, and only as many backticks as opened it end it.
std::string code_span(std::string_view name) {
  const std::string text = printable(name);
  std::string fence = "`";
  while (text.find(fence) != std::string::npos) fence += '`';
  return fmt::format("{0}{1}{2}{1}{0}", fence, fence.size() > 1 ? " " : "", text);
}

// No word of a command holds a line break, so none can end the block.
std::string shell_block(const std::string& lines) { return "```sh\n" + lines + "```\n"; }

std::string facts(const Field& report) {
  std::string text;
  const auto add = [&](std::string_view label, const std::string& value) {
    if (!value.empty()) text += fmt::format("- {}: {}\n", label, value);
  };
  const Field quantization = report["quantization"];
  const Field calibration = report["calibration"];
  std::vector<std::string> floats = compact_names(strings_of(quantization["exclude_modules"]));
  std::ranges::transform(floats, floats.begin(), code_span);
  add("Format", quantization["quant_algo"].string_or("floats"));
  add("Group size", text_of(quantization["group_size"]));
  add("KV cache", text_of(quantization["kv_cache_quant_algo"]));
  add("Layout", text_of(report["layout"]));
  add("Method", text_of(report["method"]));
  add("Size", fmt::format("{}, or {:.2f} bits per weight", format_size(report["total_size"].integer()),
                          report["bits_per_weight"].number()));
  add("Calibration", calibration_fact(calibration, code_span(calibration["source"].string_or(""))));
  add("KL from the source", kl_fact(report));
  add("Usual KL", usual_kl_fact(report));
  add("Adapters", adapter_fact(report));
  add("Kept as floats", some_of(floats));
  return text;
}

std::string serving(const Field& report) {
  std::string lines;
  for (const std::string& name : strings_of(report["engines"])) {
    const Engine& engine = *find_engine(name);
    const std::string options = report["verdicts"][name]["serve_options"].string();
    lines += fmt::format("# {}\n{} {}{}{}\n", engine.title(), engine.serve_command(),
                         shell_path(report["output"].string()), options.empty() ? "" : " ", options);
  }
  if (lines.empty()) return "tare can vouch for no engine that loads this checkpoint. `tare generate` runs it.\n";
  return "To serve it:\n\n" + shell_block(lines);
}

}  // namespace

std::string model_card_section(const Field& report) {
  return fmt::format("## Quantization\n\nThis is {}, quantized with tare {}.\n\n{}\n{}\nTo make it again:\n\n{}",
                     code_span(report["model"].string()), version(), facts(report), serving(report),
                     shell_block(report["command"].string() + "\n"));
}

}  // namespace tare
