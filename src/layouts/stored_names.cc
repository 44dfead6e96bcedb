#include "layouts/stored_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>
#include <unordered_set>

#include "base/strings.h"
#include "io/file_kinds.h"
#include "plan/quant_config.h"

namespace tare {
namespace {

// transformers 5 holds a multimodal model as model.language_model, and may save it so. A decoder may also have been
// taken out of one and have kept its prefix.
void adopt_prefix(Model& model, const TensorSet& tensors) {
  const std::string declared = model.prefix;
  for (const std::string_view prefix : {declared.c_str(), "model.language_model", "language_model.model", "model"}) {
    model.prefix = prefix;
    if (tensors.find(model.embedding_matrix().weight_name()) == nullptr) continue;
    if (prefix != declared) {
      model.head_module = prefix.starts_with("language_model.") ? "language_model.lm_head" : "lm_head";
    }
    for (std::string& tower : model.towers) {
      if (has_module(tensors.tensors(), "model." + tower)) tower.insert(0, "model.");
    }
    return;
  }
  model.prefix = declared;
}

// The decoder is the module that has its embedding and its layers. Each module beside it and its head is a tower.
void adopt_wrapper(Model& model, const TensorSet& tensors) {
  const std::string ending = fmt::format(".{}.weight", model.embedding);
  for (const TensorInfo& tensor : tensors.tensors()) {
    if (!tensor.name.ends_with(ending) || tensor.shape != model.embedding_matrix().stored_shape()) continue;
    const std::string prefix = tensor.name.substr(0, tensor.name.size() - ending.size());
    if (!has_module(tensors.tensors(), prefix + "." + model.layers_module)) continue;
    model.prefix = prefix;
    model.head_module = prefix.ends_with(".model") ? parent_of(prefix) + ".lm_head" : "lm_head";
    break;
  }
  for (const TensorInfo& tensor : tensors.tensors()) {
    if (is_under(tensor.name, model.prefix) || is_under(tensor.name, model.head_module)) continue;
    size_t end = tensor.name.find('.');
    while (end != std::string::npos && is_under(model.prefix, tensor.name.substr(0, end)))
      end = tensor.name.find('.', end + 1);
    if (end != std::string::npos) add_once(model.towers, tensor.name.substr(0, end));
  }
}

std::string first_part(const std::string& name) { return name.substr(0, name.find('.')); }

// Whether config.json names a class of transformers that ends in one of these.
bool has_class(const Field& config, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(read_names(config["architectures"]), [&](const std::string& name) {
    return std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
  });
}

// Returns the prefix, such as "model.", that a base model's names lack. Empty if they lack none.
std::string lacking_prefix(const Model& model, const TensorSet& tensors) {
  const std::string embedding = model.embedding_matrix().weight_name();
  std::string prefix = first_part(embedding) + '.';
  if (tensors.find(embedding) != nullptr || tensors.find(embedding.substr(prefix.size())) == nullptr) return "";
  return prefix;
}

// A tensor beside the decoder keeps its name, under which its loader looks for it.
void restore_prefix(const Model& model, const std::string& prefix, TensorSet& tensors) {
  std::set<std::string> modules;
  for (const Parameter& parameter : model.inventory().parameters) {
    if (parameter.name.starts_with(prefix)) modules.insert(first_part(parameter.name.substr(prefix.size())));
  }
  tensors.rename([&](const std::string& name) { return modules.contains(first_part(name)) ? prefix + name : name; });
}

// GPT-2 and OPT are published as base models, and get their prefix back. An embedding model stays one.
void settle_head(Model& model, const Field& config, TensorSet& tensors) {
  const bool has_head = has_module(tensors.tensors(), model.head_module);
  if (model.tied_if_headless && !has_head) model.tied = true;
  const bool generates = is_for_generation(config, tensors.folder());
  const std::string prefix = lacking_prefix(model, tensors);
  model.headless = !model.tied && !has_head && (!generates || !prefix.empty());
  for (const char* module : {"score", "classifier"}) {
    if (generates || !has_module(tensors.tensors(), module)) continue;
    model.towers.emplace_back(module);
    model.classifies = true;
  }
  if (prefix.empty()) return;
  if (has_head || (generates && model.tied)) return restore_prefix(model, prefix, tensors);
  model.missing_prefix = prefix;
  model.prefix.erase(0, prefix.size());
}

// Returns the part of a name that a training wrapper has left in it, if any.
std::string_view wrapper_in(std::string_view name, bool has_own_code) {
  constexpr auto kOfPyTorch =
      std::to_array<std::string_view>({"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"});
  constexpr auto kOfPeft = std::to_array<std::string_view>(
      {"base_layer", "lora_A", "lora_B", "lora_embedding_A", "lora_embedding_B", "modules_to_save", "original_module"});
  constexpr auto kLeading = std::to_array<std::string_view>({"module", "base_model", "pretrained_model"});
  const std::vector<std::string_view> parts = split(name, '.');
  if (!has_own_code && contains(kLeading, parts[0])) return parts[0];
  for (const std::string_view part : parts) {
    if (contains(kOfPyTorch, part) || (!has_own_code && contains(kOfPeft, part))) return part;
  }
  return {};
}

// Of a tied pair, safetensors' own save_model keeps the name that sorts first, which is the head's.
void restore_embedding(const Model& model, TensorSet& tensors) {
  const std::string embedding = model.embedding_matrix().weight_name();
  if (!model.tied || tensors.find(embedding) != nullptr) return;
  const std::string head = model.own_head().weight_name();
  tensors.rename([&](const std::string& name) { return name == head ? embedding : name; });
}

void apply_renames(const Model& model, TensorSet& tensors) {
  if (model.renames.empty()) return;
  tensors.rename([&](std::string name) {
    for (const auto& [from, to] : model.renames) {
      if (const size_t at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
    }
    return name;
  });
}

}  // namespace

bool has_module(std::span<const TensorInfo> tensors, const std::string& module) {
  return std::ranges::any_of(tensors, [&](const TensorInfo& tensor) { return is_under(tensor.name, module); });
}

// A sentence-transformers model often keeps the class of the language model that it was made from.
bool is_for_generation(const Field& config, const Path& folder) {
  return !path_exists(folder / kModulesFile) &&
         (read_names(config["architectures"]).empty() ||
          has_class(config, {"ForCausalLM", "LMHeadModel", "ForConditionalGeneration"}));
}

void reconcile_names(Model& model, const Field& config, TensorSet& tensors) {
  apply_renames(model, tensors);
  (model.is_in_any_wrapper ? adopt_wrapper : adopt_prefix)(model, tensors);
  settle_head(model, config, tensors);
  restore_embedding(model, tensors);
}

void check_wrappers(const Model& model, const Field& config, const TensorSet& tensors, const Complain& complain) {
  const bool has_own_code = config["auto_map"].present() || !model.adapters.empty();
  for (const TensorInfo& tensor : tensors.tensors()) {
    const std::string_view wrapper = wrapper_in(tensor.name, has_own_code);
    if (wrapper.empty()) continue;
    complain({.file = tensor.file,
              .place = tensor.name,
              .cause = fmt::format("no engine would find it, since \"{}\" in its name is left from training", wrapper),
              .remedy = "unwrap the model and merge any adapter (PEFT's merge_and_unload), then save it again"});
    return;
  }
}

void check_prefixed_names(const Inventory& inventory, const Field& config, const WeightSource& source,
                          const Complain& complain) {
  if (config["auto_map"].present()) return;  // The model's own code may read any name.
  // vLLM makes the classifier of some rerankers from rows of their head.
  if (!inventory.carries_the_rest && has_class(config, {"ForSequenceClassification"}) &&
      !config["classifier_from_token"].present() && source.find("score.weight") == nullptr) {
    complain({.file = source.folder(),
              .place = "score.weight",
              .cause = "this tensor is missing, so engines would make up this classifier's head",
              .remedy = "store the head under this name, or correct `architectures` in config.json"});
  }
  const std::vector<std::string> unknown = inventory.leftovers(source).unknown;
  if (unknown.empty()) return;
  std::unordered_set<std::string_view> expected(inventory.buffers.begin(), inventory.buffers.end());
  for (const Parameter& parameter : inventory.parameters) {
    // A base model's "norm.weight" ends too many names to say anything.
    if (parameter.shape.size() > 1) expected.insert(parameter.name);
  }
  for (const std::string& name : unknown) {
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      const std::string_view rest = std::string_view(name).substr(dot + 1);
      if (!expected.contains(rest)) continue;
      complain({.file = source.find(name)->file,
                .place = name,
                .cause = fmt::format("no engine would find it, since they look for {}", rest),
                .remedy = "give it that name if it is the one to use, or remove it"});
      return;
    }
  }
}

}  // namespace tare
