#include "report/model_card.h"

#include <fmt/format.h>

#include "base/error.h"
#include "io/local_paths.h"
#include "io/model_files.h"
#include "io/text_file.h"
#include "io/yaml.h"
#include "pipeline/resume/own_files.h"
#include "plan/quant_config.h"
#include "report/pages.h"

namespace tare {
namespace {

// Returns the YAML at the top of the folder's card. That is null if it has none, and false if it cannot be parsed.
Json card_metadata(const Path& folder) try {
  if (!is_file(folder / kModelCard)) return {};
  const std::string text = read_text(file_in_model(folder, kModelCard), 64 * kMiB);
  const size_t start = text.find_first_not_of(" \r\n");
  if (start == std::string::npos || text.compare(start, 3, "---") != 0) return {};
  return parse_yaml(text.substr(start, text.find("\n---", start) - start), folder / kModelCard).json();
} catch (const Error& error) {
  if (error.problem().fault != Fault::kInput) throw;
  return false;
}

// The terms and the uses carry over. Scores, data sets and tags describe the source alone.
bool holds_for_output(std::string_view key) {
  return key.starts_with("license") || key.starts_with("extra_gated_") || key == "language" || key == "pipeline_tag";
}

// Each value is written as JSON, which is YAML too, so that it stays one value whatever it holds.
std::string metadata_line(std::string_view key, const Json& value) {
  return fmt::format("{}: {}\n", key, dump_json(value));
}

std::string source_name(const std::string& name, const Path& folder) {
  if (!is_folder(name)) return name;
  return repository_of(real_path(folder)).value_or(last_component(real_path(folder)));
}

std::string base_model_line(const std::string& name, bool is_on_hub) {
  return (is_on_hub ? "" : "# The source was a local folder. Give its name on the hub here, as OWNER/NAME.\n") +
         (is_repository_name(name) ? metadata_line("base_model", name) : "");
}

std::string base_model_line(const std::string& name, const Checkpoint& source) {
  const std::string own = source_name(name, source.folder);
  return base_model_line(own, !is_folder(name) || own.find('/') != std::string::npos);
}

ConfigFile card_of(const std::string& ancestry, const Json& metadata, const std::string& body, const Field& report) {
  std::string text = "---\n" + ancestry;
  if (const auto* members = metadata.get_ptr<const JsonObject*>()) {
    for (const auto& [key, value] : *members) {
      const bool is_word = key.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string::npos;
      if (is_word && holds_for_output(key)) text += metadata_line(key, value);
    }
  }
  if (metadata.is_boolean())
    text += "# The source's metadata is not valid YAML. Copy its licence and any gating here.\n";
  text += fmt::format("tags: [tare{}]\n---\n\n{}", report["layout"].string_or("") == "gguf" ? ", gguf" : "", body);
  if (contains(read_names(report["copied_files"]), kSourceCard)) {
    text += fmt::format(
        "\n[{0}]({0}) is the source's card. Its terms apply here too, but its scores were not measured on this "
        "checkpoint.\n",
        kSourceCard);
  }
  return {kModelCard, sealed(kModelCard, text)};
}

constexpr std::string_view kQuantizedRelation = "base_model_relation: quantized\n";

}  // namespace

ConfigFile quantized_card(const std::string& name, const Checkpoint& source, const Field& report) {
  return card_of(base_model_line(name, source).append(kQuantizedRelation), card_metadata(source.folder),
                 model_card_section(report), report);
}

// A conversion has the same codes, and so the same base as its source.
ConfigFile converted_card(const std::string& name, const Checkpoint& source, const Field& report) {
  const Json metadata = card_metadata(source.folder);
  const Json* base = find_member(metadata, "base_model");
  const auto* inherited =
      base != nullptr && !source.declarations.empty() ? base->get_ptr<const std::string*>() : nullptr;
  std::string ancestry = inherited != nullptr && is_repository_name(*inherited)
                             ? base_model_line(*inherited, inherited->find('/') != std::string::npos)
                             : base_model_line(name, source);
  if (!source.declarations.empty()) ancestry += kQuantizedRelation;
  return card_of(ancestry, metadata, conversion_section(source_name(name, source.folder), report), report);
}

}  // namespace tare
