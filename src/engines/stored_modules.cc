// Lists the modules that engines build from a checkpoint's matrices, and whether each is stored as floats or as codes.
#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "base/strings.h"
#include "engines/exclusion_list.h"
#include "model/conventions.h"

namespace tare {
namespace {

// Whether it is a reranker's or reward model's head, which engines build as an ordinary linear.
bool names_classifier(const std::string& module) {
  const std::vector<std::string_view> parts = split(module, '.');
  return std::ranges::any_of(std::span(parts).first(std::min<size_t>(parts.size(), 2)),
                             [](std::string_view part) { return part == "score" || part == "classifier"; });
}

// Engines never quantize embedding tables under any name, nor the eh_proj of DeepSeek's MTP layer.
bool is_never_quantized(const std::string& leaf) {
  return (names_table(leaf) && leaf.find("proj") == std::string::npos) || leaf.ends_with("bias") || leaf == "eh_proj";
}

class ModuleCollector {
 public:
  explicit ModuleCollector(const Checkpoint& checkpoint)
      : weights_(*checkpoint.weights),
        is_modelopts_nvfp4_(&checkpoint.layout() == &modelopt_layout() && !checkpoint.declarations[0].groups.empty() &&
                            checkpoint.declarations[0].groups[0].scheme.name == "NVFP4"),
        carried_(checkpoint.inventory.carried_modules.begin(), checkpoint.inventory.carried_modules.end()) {
    // The model's own code may build any matrix as a linear, under a name that tare cannot check.
    if (!checkpoint.config["auto_map"].present()) return;
    for (const std::string& stray : checkpoint.inventory.leftovers(weights_).unknown) carried_.insert(parent_of(stray));
  }

  void add_site(const Site& site) {
    const std::string& name = site.role == Role::kExpert || site.fused_module.empty() ? site.unit() : site.fused_module;
    for (const MatrixSpec& linear : site.linears) {
      in_sites_.insert(linear.module);
      const PackedLinear* packed = weights_.packed_linear(linear);
      const TensorInfo* tensor = packed != nullptr ? &packed->codes_tensor() : weights_.find(linear.weight_name());
      if (tensor == nullptr || weights_.packed().unexplained.contains(linear.module)) continue;
      const Role role = site.role == Role::kHead && names_classifier(name) ? Role::kMlp : site.role;
      StoredModule& unit = add_member(name, role, linear.module, linear.stacked > 0, *tensor, packed != nullptr);
      unit.unclear = unit.unclear || site.unclear;
      unit.unstored_member = site.unstored_member;
    }
  }

  // A matrix that no site holds is known only by its name.
  void add_other(const TensorInfo& tensor) {
    const bool named_weight = leaf_of(tensor.name) == "weight";
    const std::string module = module_of(tensor.name);
    const std::string leaf = leaf_of(module);
    const bool stack = tensor.shape.size() == 3 && module.ends_with(".experts." + leaf) && leaf.ends_with("_proj");
    if ((!stack && (!named_weight || tensor.shape.size() != 2)) || in_sites_.contains(module)) return;
    const std::optional<Place> place = place_of(module);
    const PackedLinear* packed = weights_.packed_linear({module});
    const bool quantized = packed != nullptr;
    if (!place || weights_.packed().unexplained.contains(module) || (!quantized && is_never_quantized(leaf))) return;
    const Role role = place == Place::kDraft ? role_by_name(split(module, '.')) : Role::kMlp;
    std::string name = module;
    const LinearName* known = find_linear_name(leaf);
    if (role == Role::kExpert) {
      name = module.substr(0, module.find(".experts")) + ".experts";
    } else if (place == Place::kDraft && known != nullptr && !known->fused.empty() && role != Role::kRouter) {
      name = fmt::format("{}.{}", parent_of(module), known->fused);
    } else if (place == Place::kDraft && !quantized && is_draft_extra(leaf)) {
      return;
    }
    add_member(name, role, module, stack, quantized ? packed->codes_tensor() : tensor, quantized).place = *place;
  }

  std::vector<StoredModule> units;

 private:
  // Engines share the model's head with an MTP layer, and vLLM knows that NVIDIA's Qwen checkpoints omit `fc`.
  bool is_draft_extra(const std::string& leaf) const {
    return leaf == "head" || leaf == "lm_head" || (leaf == "fc" && is_modelopts_nvfp4_);
  }

  std::optional<Place> place_of(const std::string& module) const {
    if (names_classifier(module)) return Place::kDecoder;
    for (std::string holder = module;; holder = parent_of(holder)) {
      if (carried_.contains(holder)) {
        return (is_number(leaf_of(holder)) && holder != module) || leaf_of(holder).starts_with("mtp") ? Place::kDraft
                                                                                                      : Place::kTower;
      }
      if (holder.find('.') == std::string::npos) return std::nullopt;
    }
  }

  StoredModule& add_member(const std::string& name, Role role, const std::string& module, bool stacked,
                           const TensorInfo& tensor, bool quantized) {
    const auto [entry, added] = index_.emplace(name, units.size());
    if (added) units.push_back({{name, {}, role}, tensor});
    StoredModule& unit = units[entry->second];
    unit.members.push_back(stacked ? fmt::format("{}.0.{}", name, leaf_of(module)) : module);
    ++(quantized ? unit.quantized : unit.floats);
    return unit;
  }

  const StoredWeights& weights_;
  bool is_modelopts_nvfp4_;
  std::unordered_set<std::string> carried_;
  std::unordered_set<std::string_view> in_sites_;
  std::unordered_map<std::string, size_t> index_;
};

}  // namespace

std::vector<StoredModule> stored_modules(const Checkpoint& checkpoint) {
  ModuleCollector list(checkpoint);
  for (const Site& site : checkpoint.inventory.sites) list.add_site(site);
  for (const TensorInfo& tensor : checkpoint.weights->tensors()) list.add_other(tensor);
  const Model& model = checkpoint.model;
  const TensorInfo* embedding = checkpoint.weights->find(model.embedding_matrix().weight_name());
  // A classifier or a base model gets no head, although its config may tie one.
  if (model.tied && embedding != nullptr && !model.classifies && model.missing_prefix.empty()) {
    list.units.push_back({{model.head_module, {model.head_module}, Role::kHead},
                          {.name = model.head_module, .file = embedding->file},
                          1});
  }
  return std::move(list.units);
}

}  // namespace tare
