// Lists the modules that stay floats, under every name by which an engine may look for them.
#include <algorithm>
#include <set>
#include <unordered_set>

#include "model/conventions.h"
#include "plan/plan.h"

namespace tare {
namespace {

class ExclusionLister {
 public:
  ExclusionLister(const Plan& plan, const Model& model, const Inventory& inventory) : model_(model) {
    for (const Site& site : inventory.sites) {
      if (site.role == Role::kExpert || plan.treatment_of(site) == nullptr) continue;
      for (std::string module = site.unit(); module.find('.') != std::string::npos;) {
        partly_quantized_.insert(module = parent_of(module));
      }
    }
  }

  void add_linear(const std::string& module) {
    globs_.insert(module);
    linears_.insert(module);
  }

  // Full names mean the same everywhere, but for two cases. Engines make one module of a layer's experts. And SGLang
  // reads the name of a latent attention's projection as that projection in every layer, unless a wildcard follows.
  void add_site(const Site& site) {
    if (site.role == Role::kExpert) return add_module(site.experts_module);
    const std::string block = parent_of(site.unit());
    const bool varies = site.role == Role::kLatentAttention;  // kv_b_proj is excluded in every layer anyway.
    const bool whole = (varies || site.role == Role::kAbsorbed) && !partly_quantized_.contains(block);
    for (const MatrixSpec& linear : site.linears) {
      linears_.insert(linear.module);
      globs_.insert(whole ? block + "*" : linear.module + (varies ? "*" : ""));
    }
    if (!site.unstored_member.empty()) add_linear(site.unstored_member);
    if (site.fused_module.empty()) return;
    fused_.insert(site.fused_module);
    if (varies && !whole) globs_.insert(site.fused_module + "*");
  }

  void add_carried(const std::string& module, const Plan& plan) {
    std::vector<std::string> floats;
    bool has_codes = false;
    for (const Decision& decision : plan.decisions) {
      const TensorInfo& tensor = decision.tensor;
      if (decision.declared || !is_under(tensor.name, module)) continue;
      has_codes = has_codes || decision.scheme != nullptr;
      if (decision.scheme != nullptr || tensor.shape.size() != 2 || !tensor.name.ends_with(".weight")) continue;
      if (!names_table(leaf_of(parent_of(tensor.name)))) floats.push_back(parent_of(tensor.name));
    }
    linears_.insert(floats.begin(), floats.end());
    if (has_codes) {
      globs_.insert(floats.begin(), floats.end());
      return;
    }
    add_module(module);
    // SGLang builds an MTP layer that follows the decoder's under this name.
    if (!model_.draft_layers.empty() && module == model_.layer_scope(model_.layers.size()).prefix) {
      add_module("model.decoder");
    }
  }

  // Engines build whatever their own code for the model has, and expect codes in each linear that is not listed.
  void add_copied(const TensorInfo& tensor) {
    const bool is_weight = tensor.name.ends_with(".weight");
    const std::string module = parent_of(tensor.name);
    if (tensor.shape.size() == 2 && is_weight && !names_embedding(leaf_of(module))) add_linear(module);
    if (tensor.shape.size() == 3 && !is_weight && leaf_of(module) == "experts") add_module(module);
  }

  Exclusions finish() const { return {listed(globs_), listed(linears_), listed(fused_), listed(modules_)}; }

 private:
  void add_module(const std::string& module) {
    globs_.insert(module + "*");
    modules_.insert(module);
  }

  // TensorRT-LLM builds a multimodal model's decoder without the wrapper's prefix, and vLLM with it.
  std::vector<std::string> listed(const std::set<std::string>& names) const {
    std::set<std::string> both = names;
    for (const std::string& name : names) {
      both.insert(ModuleName(name).unwrapped);
      both.insert(model_.prefixed(name));
    }
    return {both.begin(), both.end()};
  }

  const Model& model_;
  std::unordered_set<std::string> partly_quantized_;
  std::set<std::string> globs_;
  std::set<std::string> linears_;
  std::set<std::string> fused_;
  std::set<std::string> modules_;
};

}  // namespace

Exclusions list_exclusions(const Plan& plan, const Model& model, const Inventory& inventory) {
  ExclusionLister lister(plan, model, inventory);
  // Engines build a head even where it is tied, and would expect it quantized.
  if (!plan.treatments.contains(model.head_module)) lister.add_linear(model.head_module);
  for (const std::string& module : inventory.carried_modules) lister.add_carried(module, plan);
  for (const std::string& module : inventory.convolutions) lister.add_linear(module);
  for (const Site& site : inventory.sites) {
    if (plan.treatment_of(site) == nullptr) lister.add_site(site);
  }
  for (const Decision& decision : plan.decisions) {
    const auto holds_it = [&](const std::string& module) { return is_under(decision.tensor.name, module); };
    if (!decision.declared && decision.scheme == nullptr && std::ranges::none_of(inventory.carried_modules, holds_it)) {
      lister.add_copied(decision.tensor);
    }
  }
  return lister.finish();
}

}  // namespace tare
