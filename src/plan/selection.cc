#include "plan/selection.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/error.h"
#include "base/strings.h"

namespace tare {
namespace {

bool is_within(Extent extent, Role role) {
  if (role == Role::kAttention || role == Role::kLatentAttention) return extent == Extent::kAll;
  if (role == Role::kMlp) return extent != Extent::kExperts;
  return role == Role::kExpert;
}

std::string parent_of(const std::string& module) { return module.substr(0, module.rfind('.')); }

// Remembers which of a recipe's patterns have matched.
class Exclusions {
 public:
  explicit Exclusions(const Recipe& recipe) : recipe_(recipe) {
    for (const auto* list : {&recipe.exclude, &recipe.listed_exclude}) {
      for (const Pattern& pattern : *list) patterns_.push_back(&pattern);
    }
    used_.resize(patterns_.size());
  }

  bool match(const std::string& module) {
    const ModuleName name(module);
    bool matched = false;
    for (size_t i = 0; i < patterns_.size(); ++i) {
      if ((!matched || !used_[i]) && patterns_[i]->matches(name)) matched = used_[i] = true;
    }
    return matched;
  }

  bool all_used() const { return std::ranges::count(used_, false) == 0; }

  void report_unused(const std::string& example, std::vector<std::string>& warnings) const {
    std::vector<std::string> unused;
    for (size_t i = 0; i < patterns_.size(); ++i) {
      if (used_[i]) continue;
      unused.push_back(patterns_[i]->text());
      if (i >= recipe_.exclude.size()) continue;
      throw Error(
          {.place = "--exclude",
           .cause = fmt::format("\"{}\" matches no module of this model", unused.back()),
           .remedy = fmt::format("use whole parts of a name such as {}, or *, and give each pattern its own --exclude",
                                 example)});
    }
    if (!unused.empty()) {
      warnings.push_back(fmt::format("{}: no module of this model matches {}", recipe_.file, some_of(unused)));
    }
  }

 private:
  const Recipe& recipe_;
  std::vector<const Pattern*> patterns_;
  std::vector<bool> used_;
};

// In a mixture of experts they hold nearly all the weights, and what else such a model has varies the most.
Extent default_extent(const Recipe& recipe, const Model& model, const Inventory& inventory,
                      std::vector<std::string>& warnings) {
  const bool inferred = model.layers.empty();
  if (!inferred || !recipe.file.empty() || std::ranges::count(inventory.sites, Role::kExpert, &Site::role) == 0) {
    return Extent::kAll;
  }
  warnings.emplace_back("only the routed experts are quantized; --scope widens that");
  return Extent::kExperts;
}

void require_clear(const Site& site, const WeightSource& source) {
  if (!site.unclear) return;
  const MatrixSpec& linear = site.linears[0];
  throw Error(
      {.file = source.find(linear.weight_name())->file,
       .place = linear.weight_name(),
       .cause = "tare does not know this architecture, and cannot tell from the name how engines load this matrix",
       .remedy = fmt::format("pass --exclude {}, or a narrower --scope",
                             linear.module.substr(linear.module.rfind('.') + 1))});
}

// A pattern may also name what is never quantized.
void match_the_rest(Exclusions& exclusions, const Model& model, const Inventory& inventory,
                    const WeightSource& source) {
  exclusions.match(model.head_module);
  for (const std::string& module : inventory.carried_modules) exclusions.match(module);
  for (const TensorInfo& tensor : source.tensors()) {
    if (exclusions.all_used()) return;
    exclusions.match(tensor.name.ends_with(".weight") ? parent_of(tensor.name) : tensor.name);
  }
}

}  // namespace

std::vector<bool> select_sites(const Recipe& recipe, const Model& model, const Inventory& inventory,
                               const WeightSource& source, std::vector<std::string>& warnings) {
  const Extent extent = recipe.extent ? *recipe.extent : default_extent(recipe, model, inventory, warnings);
  const auto in_extent = [&](const Site& site) { return is_within(extent, site.role); };
  const auto example = std::ranges::find_if(inventory.sites, in_extent);
  if (example == inventory.sites.end()) {
    throw Error({.place = "--scope", .cause = "this model has no such layers", .remedy = "choose a wider scope"});
  }

  // A unit is what engines hold as one layer: a fused group, or all of a layer's experts.
  const auto unit_of = [](const Site& site) -> const std::string& {
    return site.experts_module.empty() ? site.linears[0].module : site.experts_module;
  };
  Exclusions exclusions(recipe);
  std::unordered_set<std::string_view> excluded_units;
  std::unordered_set<std::string_view> named;
  for (const Site& site : inventory.sites) {
    const bool whole = !site.fused_module.empty() && exclusions.match(site.fused_module);
    for (const MatrixSpec& linear : site.linears) {
      if (!exclusions.match(linear.module) && !whole) continue;
      named.insert(linear.module);
      excluded_units.insert(unit_of(site));
    }
  }
  match_the_rest(exclusions, model, inventory, source);
  exclusions.report_unused(example->linears[0].module, warnings);

  std::vector<bool> quantized;
  std::vector<std::string> widened;
  for (const Site& site : inventory.sites) {
    quantized.push_back(in_extent(site) && !excluded_units.contains(unit_of(site)));
    if (quantized.back()) require_clear(site, source);
    for (const MatrixSpec& linear : site.linears) {
      if (in_extent(site) && !quantized.back() && !named.contains(linear.module)) widened.push_back(linear.module);
    }
  }
  if (std::ranges::count(quantized, true) == 0) {
    throw Error({.file = recipe.exclude.empty() ? recipe.file : "",
                 .place = recipe.exclude.empty() ? "exclude_modules" : "--exclude",
                 .cause = "it leaves nothing to quantize",
                 .remedy = "use narrower patterns"});
  }
  if (!widened.empty()) {
    warnings.push_back(
        fmt::format("also excluded, since engines fuse them with an excluded layer: {}", some_of(widened)));
  }
  return quantized;
}

// Full names mean the same everywhere, but for two cases. Engines make one module of a layer's experts. And SGLang
// reads the name of a latent attention's projection as that projection in every layer, unless a wildcard follows.
std::vector<std::string> exclusion_list(const Model& model, const Inventory& inventory,
                                        const std::vector<bool>& quantized) {
  std::unordered_set<std::string> partly_quantized;
  for (size_t i = 0; i < quantized.size(); ++i) {
    const Site& site = inventory.sites[i];
    if (!quantized[i] || site.role == Role::kExpert) continue;
    for (std::string module = site.linears[0].module; module.find('.') != std::string::npos;) {
      partly_quantized.insert(module = parent_of(module));
    }
  }
  // Engines build a head even where it is tied, and would expect it quantized.
  std::set<std::string> names{model.head_module};
  for (const std::string& module : inventory.carried_modules) names.insert(module + "*");
  names.insert(inventory.convolutions.begin(), inventory.convolutions.end());
  for (size_t i = 0; i < quantized.size(); ++i) {
    if (quantized[i]) continue;
    const Site& site = inventory.sites[i];
    const std::string block = parent_of(site.linears[0].module);
    const bool latent = site.role == Role::kLatentAttention || site.role == Role::kAbsorbed;
    if (site.role == Role::kExpert) {
      names.insert(site.experts_module + "*");
    } else if (latent && !partly_quantized.contains(block)) {
      names.insert(block + "*");
    } else {
      const bool varies = site.role == Role::kLatentAttention;  // What is absorbed is excluded in every layer anyway.
      for (const MatrixSpec& linear : site.linears) names.insert(linear.module + (varies ? "*" : ""));
      if (varies && !site.fused_module.empty()) names.insert(site.fused_module + "*");
    }
  }
  // TensorRT-LLM builds a multimodal model's decoder without the wrapper's prefix, and vLLM with it.
  for (const std::string& name : std::vector(names.begin(), names.end())) names.insert(ModuleName(name).unwrapped);
  return {names.begin(), names.end()};
}

}  // namespace tare
