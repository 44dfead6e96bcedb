#include "pipeline/output/side_file_copy.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/strings.h"
#include "hub/cache.h"
#include "io/file_kinds.h"
#include "io/safetensors.h"
#include "io/side_files.h"
#include "pipeline/resume/own_files.h"

namespace tare {
namespace {

// Tools keep these beside a model, and nobody would look for them in the output.
bool is_bookkeeping(const std::string& name) {
  return name.starts_with(".git") || name.starts_with(".tare-") || name == ".cache";
}

// A folder that nothing is taken from is named as a whole.
std::vector<std::string> left_behind(const Path& source, const std::set<std::string>& taken, const Path& output) {
  std::set<std::string> opened{""};
  for (const Path file : taken) {
    for (Path inner = file.parent_path(); !inner.empty(); inner = inner.parent_path()) opened.insert(inner);
  }
  std::set<std::string> names;
  for (const std::string& folder : opened) {
    for (const Path& entry : list_folder(source / folder)) {
      if (!is_folder(entry) || !is_within(output, entry)) names.insert(Path(folder) / entry.filename());
    }
  }
  for (const auto& [name, file] : listing_of(source)) {
    Path entry = name;
    while (entry.is_relative() && !opened.contains(entry.parent_path())) entry = entry.parent_path();
    names.insert(entry);
  }
  std::erase_if(names, [&](const std::string& name) {
    return taken.contains(name) || opened.contains(name) || is_bookkeeping(name);
  });
  return {names.begin(), names.end()};
}

bool is_own_card(const Path& folder) { return is_sealed(kModelCard, read_start(folder / kModelCard, kMiB)); }

}  // namespace

SideFileCopy::SideFileCopy(const Checkpoint& source, const Layout& layout, const Path& output, BasisUse basis)
    : SideFileCopy(source, layout, output, basis, list_side_files(source.folder)) {}

SideFileCopy::SideFileCopy(const Checkpoint& source, const Layout& layout, const Path& output, BasisUse basis,
                           const std::vector<Path>& side_files)
    : source_(source), scrubber_(source.folder, side_files) {
  std::set<std::string> taken = source.weight_files;
  taken.insert({kConfigFile, kWeightsIndexFile});
  for (const std::string file : side_files) {
    const bool is_stale =
        contains(kRunFiles, file) || is_quantization_file(file) || (file == kBasisFile && basis == BasisUse::kDrop);
    // A GGUF file holds the tokenizer and the settings itself, and llama.cpp runs no code.
    if (layout.is_gguf() && !is_document(file) && file != kBasisFile) {
      if (is_loader_file(file)) taken.insert(file);
    } else if (!is_stale && taken.insert(file).second)
      files_.copied.push_back(file);
  }
  // A card that tare wrote says nothing of the model itself.
  if (contains(side_files, Path(kModelCard)) && !taken.contains(kSourceCard) && !is_own_card(source.folder)) {
    files_.copied.insert(std::ranges::upper_bound(files_.copied, kSourceCard), kSourceCard);
    taken.insert(kModelCard);
  }
  files_.skipped = left_behind(source.folder, taken, output);
  // transformers would apply it to the output unasked, and vLLM would take its weights for the model's.
  if (source.merged_adapter.empty() && std::ranges::any_of(files_.skipped, is_adapter_part)) {
    warnings_.emplace_back(
        "the adapter beside the source's weights is neither merged nor copied, so the output is the base model alone: "
        "give the adapter to the engine separately, or merge it with `quantize --adapter`");
  }
  if (const std::set<std::string>& keys = scrubber_.loose_ends(); !keys.empty() && !layout.is_gguf()) {
    warnings_.push_back(
        "these settings held local paths, and now hold only the last part; set any that a loader follows: " +
        some_of({keys.begin(), keys.end()}));
  }
}

std::string SideFileCopy::origin_of(const std::string& copied) const {
  return copied == kSourceCard && !is_file(source_.folder / copied) ? kModelCard : copied;
}

int64_t SideFileCopy::bytes() const {
  int64_t bytes = 0;
  for (const std::string& file : files_.copied) bytes += File::open(source_.folder / origin_of(file)).size();
  return bytes;
}

Json SideFileCopy::config() {
  Json config = scrubber_.scrubbed(source_.config.json(), kConfigFile);
  // These would send transformers to the source's weights, or to a config that knows of no quantization.
  config.erase("transformers_weights");
  config.erase("configuration_files");
  return config;
}

void SideFileCopy::stage(const Staging& staging) {
  for (const std::string& file : files_.copied) {
    const Path staged = staging.folder() / file;
    make_folders(staged.parent_path());
    if (const std::optional<std::string> text = scrubber_.rewritten(origin_of(file))) {
      write_file(staged, *text);
    } else {
      copy_contents(source_.folder / origin_of(file), staged);
    }
  }
  // The cards are written last. Empty ones show now whether the user's own are in their way.
  const std::array cards{kModelCard, kModelCardSection};
  for (const char* card : cards) write_file(staging.folder() / card, "");
  for (const std::string& file : staging.give_way()) {
    if (std::erase(files_.copied, file) > 0) files_.skipped.push_back(origin_of(file));
    warnings_.push_back(fmt::format(
        "the output's {} is not as tare wrote it, so it stays in place of the new one{}", file,
        contains(cards, file)
            ? "; any format, KL and serve lines in it are those of the checkpoint that is replaced, so update them"
            : ""));
  }
  for (const char* card : cards) remove_path(staging.folder() / card);
}

}  // namespace tare
