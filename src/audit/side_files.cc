// Compares a checkpoint's config, tokenizer and other side files with its source's.
#include <fmt/format.h>

#include <array>

#include "audit/checks.h"
#include "base/strings.h"
#include "io/checksum.h"
#include "io/file_kinds.h"
#include "io/local_paths.h"
#include "io/model_files.h"
#include "io/side_files.h"

namespace tare {
namespace {

// transformers saves a tokenizer again as tokenizer.json alone, which does the work of its other files.
bool is_needed(const Path& file, const Path& folder) {
  const std::string name = file.filename();
  const bool vocabulary = name == "vocab.json" || name == "merges.txt" || name.ends_with(".model");
  if (vocabulary) return !path_exists(folder / "tokenizer.json");
  if (is_document(name) || *file.begin() == "LICENSES") return false;
  return file.has_parent_path() || name == kModulesFile || name.starts_with("tokenizer") ||
         name.starts_with("chat_template") || name.ends_with("processor_config.json") || name.ends_with(".py");
}

// A calibration's settings leak into a tokenizer that is saved after it.
bool has_gained_truncation(const Path& own, const Path& theirs) {
  constexpr int64_t kLargest = 256 * kMiB;
  return own.filename() == "tokenizer.json" && Field::read(own, kLargest)["truncation"].present() &&
         !Field::read(theirs, kLargest)["truncation"].present();
}

void compare_configs(const Field& own, const Field& theirs, Findings& findings) {
  constexpr auto kFree =
      std::to_array<std::string_view>({"quantization_config", "transformers_version", "_name_or_path", "dtype",
                                       "torch_dtype", "use_cache", "transformers_weights", "configuration_files"});
  std::vector<std::string> one_sided;
  for (const auto& [key, value] : own.members()) {
    if (value.present() && !theirs[key].present() && !contains(kFree, key)) one_sided.push_back(key);
  }
  for (const auto& [key, value] : theirs.members()) {
    const Field mine = own[key];
    if (!value.present() || contains(kFree, key)) continue;
    const bool are_numbers = mine.json().is_number() && value.json().is_number();
    if (!mine.present()) {
      one_sided.push_back(key);
    } else if (mine.json().is_object() && value.json().is_object()) {
      compare_configs(mine, value, findings);
    } else if (are_numbers ? mine.number() != value.number() : dump_json(mine.json()) != dump_json(value.json())) {
      findings.warning(own.file(), "",
                       fmt::format("{} is {}, but {} in the source's", key, printable(dump_json(mine.json()), 80),
                                   printable(dump_json(value.json()), 80)));
    }
  }
  if (!one_sided.empty()) {
    findings.warning(own.file(), "",
                     "these keys are set in only one of this config and the source's: " + comma_list(one_sided));
  }
}

}  // namespace

void compare_side_files(const Checkpoint& checkpoint, const Checkpoint& source, const std::set<Path>& reports,
                        Findings& findings) {
  const std::vector<Path> side_files = list_side_files(source.folder);
  PathScrubber scrubber(source.folder, side_files);
  const auto scrubbed = [&](const Field& config) {
    return Field(scrubber.scrubbed(config.json(), kConfigFile), config.file());
  };
  compare_configs(scrubbed(checkpoint.config), scrubbed(source.config), findings);
  for (const Path& file : side_files) {
    if (file == "config.json" || reports.contains(file) || is_quantization_file(file.native())) continue;
    const Path own = checkpoint.folder / file;
    findings.attempt([&] {
      if (!path_exists(own)) {
        findings.add({is_needed(file, checkpoint.folder), own, "", "it is lost: the source has this file"});
      } else if (!same_contents(file_in_model(checkpoint.folder, file.native()), source.folder / file)) {
        if (const auto clean = scrubber.rewritten(file); clean && read_start(own, std::ssize(*clean) + 1) == *clean)
          return;
        const bool truncates = has_gained_truncation(own, source.folder / file);
        findings.add({truncates, own, "",
                      truncates ? "this tokenizer truncates every text, which the source's does not"
                                : "it differs from the source's"});
      }
    });
  }
}

}  // namespace tare
