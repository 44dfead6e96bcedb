#include "io/side_files.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "base/strings.h"
#include "io/field.h"
#include "io/file_kinds.h"
#include "io/model_files.h"
#include "io/python_source.h"

namespace tare {
namespace {

// A setting with one of these in its key may name a file or a folder that is loaded. Others, such as train_file and
// output_dir, tell of training.
constexpr auto kFileKeys =
    std::to_array<std::string_view>({"vocab", "merges", "tokenizer", "spm", "sp_model", "template"});
constexpr auto kFolderKeys = std::to_array<std::string_view>(
    {"tokenizer", "processor", "subfolder", "tower", "encoder", "vision", "audio", "speech", "adapter", "lora"});
constexpr auto kTrainingKeys = std::to_array<std::string_view>({"train_", "training", "output", "data", "corpus"});
constexpr auto kDataKinds = std::to_array<std::string_view>({".jsonl", ".csv", ".tsv", ".parquet", ".arrow", ".log"});
// vLLM reads each head with its config.
constexpr auto kHeads = std::to_array<std::pair<const char*, const char*>>(
    {{"decision_config.json", "readout.safetensors"}, {"joint_head_config.json", "joint_head.safetensors"}});
constexpr auto kTokenizerFolders =
    std::to_array<const char*>({"audio_tokenizer", "char_tokenizer", "decoder_tokenizer", "protein_tokenizer",
                                "qformer_tokenizer", "speech_tokenizer"});

std::string joined(const std::string& folder, std::string_view name) {
  std::string path = (Path(folder) / name).lexically_normal();
  if (path.ends_with('/')) path.pop_back();
  return path == "." ? "" : path;
}

std::string folder_of(const std::string& name) { return Path(name).parent_path(); }
std::string leaf_name(const std::string& name) { return Path(name).filename(); }

class Selection {
 public:
  explicit Selection(const FileTree& tree) : tree_(tree) {
    add_loader_files("");
    add(kBasisFile);
    for (const std::string& name : files_in("LICENSES")) {
      if (name.ends_with(".txt") || name.ends_with(".md")) add("LICENSES/" + name);
    }
    for (const auto& [config, weights] : kHeads) {
      if (has(config)) add(weights);
    }
    if (has("processor_config.json") || has("preprocessor_config.json")) {
      for (const char* folder : kTokenizerFolders) add_part(folder);
    }
    if (add("custom_generate/generate.py")) add("custom_generate/requirements.txt");
    while (!unread_.empty()) {
      const std::string name = std::move(unread_.back());
      unread_.pop_back();
      follow(name);
    }
  }

  const std::set<std::string>& names() const { return names_; }

 private:
  const std::set<std::string>& files_in(const std::string& folder) {
    const auto [entry, is_new] = folders_.try_emplace(folder);
    if (is_new && (folder.empty() || is_inner_name(folder))) entry->second = tree_.files_in(folder);
    return entry->second;
  }

  bool has(const std::string& name) {
    return is_inner_name(name) && files_in(folder_of(name)).contains(leaf_name(name));
  }

  bool add(const std::string& name) {
    if (!has(name)) return false;
    const bool names_others = name.ends_with(".py") || is_settings_file(leaf_name(name));
    if (names_.insert(name).second && names_others) unread_.push_back(name);
    return true;
  }

  void add_loader_files(const std::string& folder) {
    for (const std::string& name : files_in(folder)) {
      if (is_loader_file(name) || is_model_code(name) || is_document(name)) add(joined(folder, name));
    }
    const std::string templates = joined(folder, "additional_chat_templates");
    for (const std::string& name : files_in(templates)) {
      if (name.ends_with(".jinja")) add(joined(templates, name));
    }
  }

  // Adds a subfolder that is loaded by itself, with its weights. An adapter in it is taken whole or not at all.
  void add_part(const std::string& folder) {
    if (folder.empty() || !parts_.insert(folder).second) return;
    add_loader_files(folder);
    const std::set<std::string>& names = files_in(folder);
    const bool has_safetensors = std::ranges::any_of(names, is_safetensors_part);
    for (const std::string& name : names) {
      if (has_safetensors ? is_safetensors_part(name) : is_pickled_part(name)) add(joined(folder, name));
    }
    if (names.contains(kAdapterConfigFile) &&
        (add(folder + "/adapter_model.safetensors") || add(folder + "/adapter_model.bin"))) {
      add(joined(folder, kAdapterConfigFile));
    }
  }

  void add_named_file(const std::string& name) {
    const std::string leaf = leaf_name(name);
    const bool is_data = ends_with_any(leaf, kDataKinds);
    const bool is_weights = is_safetensors_part(leaf) || is_pickled_part(leaf) || is_adapter_part(leaf);
    if (!is_data && !is_weights && !leaf.starts_with('.')) add(name);
  }

  // Adds a Python module, and the packages on the way to it.
  void add_module(std::string folder, std::string_view module) {
    const size_t dots = std::min(module.find_first_not_of('.'), module.size());
    for (size_t level = 1; level < dots; ++level) folder = folder_of(folder);
    for (const std::string_view part : split(module.substr(dots), '.')) {
      if (part.empty()) return;
      folder = joined(folder, part);
      add(folder + ".py");
      add(folder + "/__init__.py");
    }
  }

  // `name` is "module.Class", perhaps after "owner/repository--".
  void add_class(const std::string& folder, std::string_view name) {
    if (const size_t dashes = name.rfind("--"); dashes != std::string_view::npos) name.remove_prefix(dashes + 2);
    if (name.size() <= kKiB) add_module(folder, name.substr(0, name.rfind('.')));
  }

  void follow(const std::string& name) {
    const Path file = tree_.fetch(name);
    if (file.empty()) return;
    const std::string folder = folder_of(name);
    if (name.ends_with(".py")) return follow_code(folder, scan_python(read_file(file, 64 * kMiB)));
    if (leaf_name(name) == kModulesFile) return follow_modules(folder, Field::read(file));
    // A broken file names nothing to a loader either, and whoever needs it will say what is wrong.
    if (const auto settings = Field::try_read(file)) follow_settings(folder, "", settings->json(), false);
  }

  void follow_code(const std::string& folder, const PythonNeeds& needs) {
    for (const std::string& module : needs.modules) add_module(module.starts_with('.') ? folder : "", module);
    for (const std::string& path : needs.paths) {
      add_named_file(joined(folder, path));
      add_part(joined(folder, path));
    }
  }

  // modules.json is sentence-transformers' list of the stages that make an embedding.
  void follow_modules(const std::string& folder, const Field& modules) {
    for (const Field& module : modules.items()) {
      const std::string part = joined(folder, module["path"].string_or(""));
      if (!part.empty() && !is_inner_name(part)) module["path"].fail_type("a folder inside the model's");
      add_part(part);
      add_class(folder, module["type"].string_or(""));
    }
  }

  void follow_settings(const std::string& folder, const std::string& key, const Json& value, bool names_classes) {
    if (const auto* text = value.get_ptr<const std::string*>(); text != nullptr && text->size() <= kKiB) {
      if (names_classes) add_class(folder, *text);
      if (has_any_part(key, kTrainingKeys)) return;
      // A full path may be the model's own folder as it was once called, and the output gets only its last part.
      const std::string name = joined(folder, text->starts_with('/') ? leaf_name(*text) : *text);
      if (has_any_part(key, kFileKeys)) add_named_file(name);
      if (has_any_part(key, kFolderKeys)) add_part(name);
    } else if (const auto* items = value.get_ptr<const JsonArray*>()) {
      for (const Json& item : *items) follow_settings(folder, key, item, names_classes);
    } else if (const auto* members = value.get_ptr<const JsonObject*>()) {
      // Phi-4-multimodal's vision_lora is in vision-lora, where vLLM's users point to it.
      if (key.ends_with("_lora")) add_part(joined(folder, key.substr(0, key.size() - 5) + "-lora"));
      if (key.ends_with("_lora")) add_part(joined(folder, key));
      for (const auto& [name, member] : *members) {
        if (key == "types") add_part(joined(folder, name));  // The routes of sentence-transformers' Router.
        follow_settings(folder, name, member, names_classes || name == "auto_map" || name == "impl" || name == "types");
      }
    }
  }

  const FileTree& tree_;
  std::map<std::string, std::set<std::string>> folders_;
  std::set<std::string> parts_;
  std::set<std::string> names_;
  std::vector<std::string> unread_;
};

}  // namespace

std::set<std::string> select_side_files(const FileTree& tree) { return Selection(tree).names(); }

std::vector<Path> list_side_files(const Path& folder) {
  const auto files_in = [&](const std::string& inner) {
    std::set<std::string> names;
    if (!is_folder(folder / inner)) return names;
    for (const Path& entry : list_folder(folder / inner)) {
      // A broken link is listed, so that it is an error if the file is needed.
      if (is_file(entry) || !path_exists(entry)) names.insert(entry.filename());
    }
    return names;
  };
  const auto fetch = [&](const std::string& name) {
    Path path = file_in_model(folder, name);
    if (path_exists(path)) return path;
    throw Error({.file = path,
                 .cause = "it is a link to a file that is not there",
                 .remedy = "remove the link, or copy the model again with its links followed (cp -rL)"});
  };
  std::vector<Path> side_files;
  for (const std::string& name : select_side_files({files_in, fetch})) {
    fetch(name);
    side_files.emplace_back(name);
  }
  return side_files;
}

}  // namespace tare
