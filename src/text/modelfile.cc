#include "text/modelfile.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"
#include "text/chat/chat_template.h"
#include "text/regex.h"
#include "text/stop_tokens.h"
#include "text/tokenizer.h"
#include "text/tokenizer_parts.h"
#include "text/unicode.h"

namespace tare {
namespace {

// A Modelfile has no escapes, and Ollama drops the characters that Go cannot print.
bool fits_modelfile(std::string_view text) {
  static const Regex kUnfit(R"([^\p{L}\p{M}\p{N}\p{P}\p{S} \t\n]|")");
  return !text.empty() && is_utf8(text) && !kUnfit.matches(text);
}

// If the source samples, what it leaves unsaid is as in transformers. If it says nothing of sampling, Ollama decides.
std::string sampling_lines(const Field& settings) {
  constexpr double kLargest = 1e6;
  const auto line = [&](std::string_view name, std::string_view key, double fallback) {
    const double value = settings[key].number_or(fallback);
    if (!(value >= -1 && value <= kLargest)) settings[key].fail_type("from 0 to a million");
    return fmt::format("PARAMETER {} {}\n", name, key == "top_k" ? static_cast<int>(value) : value);
  };
  const std::string penalty = line("repeat_penalty", "repetition_penalty", 1);
  if (!settings["do_sample"].boolean_or(true)) return "PARAMETER temperature 0\n" + penalty;
  constexpr auto kDefaults = std::to_array<std::pair<std::string_view, double>>(
      {{"temperature", 1}, {"top_k", 50}, {"top_p", 1}, {"min_p", 0}});
  std::string lines;
  bool samples = settings["do_sample"].present();
  for (const auto& [key, fallback] : kDefaults) {
    samples = samples || settings[key].present();
    lines += line(key, key, fallback);
  }
  return samples ? lines + penalty : penalty;
}

// Ollama's defaults for a template that it recognizes have stop strings too, and these replace them.
std::string stop_lines(const Field& settings, const std::vector<int32_t>& ids, const TokenizerParts& tokenizer,
                       std::vector<std::string>& warnings) {
  std::vector<std::string> stops;
  for (const ListedToken& token : tokenizer.added) {
    if (contains(ids, token.id)) add_once(stops, token.text);
  }
  if (const Field listed = settings["stop_strings"]; listed.present()) {
    for (const Field& stop : listed.json().is_array() ? listed.items() : std::vector{listed}) {
      stops.push_back(stop.string());
    }
  }
  std::string lines;
  for (const std::string& stop : stops) {
    if (fits_modelfile(stop)) {
      lines += fmt::format("PARAMETER stop \"{}\"\n", stop);
    } else {
      warnings.push_back(fmt::format("a Modelfile cannot hold the stop string `{}`", printable(stop, 80)));
    }
  }
  return lines;
}

// Ollama adds BOS itself, so the template must not.
std::string template_lines(const Path& folder, const TokenizerParts& tokenizer, std::vector<std::string>& warnings) {
  const auto bos = std::ranges::find(tokenizer.added, tokenizer.bos.value_or(-1), &ListedToken::id);
  std::string reason = "it is more than fixed text around each message";
  try {
    const std::string text = ChatTemplate(folder).in_go(bos != tokenizer.added.end() ? bos->text : "");
    if (!text.empty()) return fmt::format("TEMPLATE \"\"\"{}\"\"\"\n", text);
  } catch (const Error& error) {
    reason = error.problem().cause;
  }
  warnings.push_back(fmt::format(
      "the Modelfile has no TEMPLATE, since the chat template could not be translated ({}); add one before you chat in "
      "Ollama",
      reason));
  return "# The model's chat template could not be translated. Add a TEMPLATE before you chat.\n";
}

}  // namespace

std::string ollama_modelfile(const Path& model_folder, const Field& config, const std::string& gguf_file_name,
                             std::vector<std::string>& warnings) {
  if (!fits_modelfile(gguf_file_name) || gguf_file_name.find('\n') != std::string::npos) {
    throw Error({.cause = fmt::format("a Modelfile cannot name the file `{}`", printable(gguf_file_name)),
                 .remedy = "choose a name without quotes or control characters"});
  }
  const Field settings = read_generation_config(model_folder);
  std::string text = fmt::format("FROM ./{}\n{}", gguf_file_name, sampling_lines(settings));
  if (!Tokenizer::exists_in(model_folder)) return text;
  const Tokenizer tokenizer = Tokenizer::load(model_folder);
  text += stop_lines(settings, stop_tokens(model_folder, config, INT32_MAX), tokenizer.parts(), warnings);
  return ChatTemplate::exists_in(model_folder) ? text + template_lines(model_folder, tokenizer.parts(), warnings)
                                               : text;
}

}  // namespace tare
