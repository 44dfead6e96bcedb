// Decides which of a recipe's settings each linear gets.
#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/strings.h"
#include "plan/plan.h"

namespace tare {
namespace {

bool is_within(Extent extent, Role role) {
  if (role == Role::kAttention || role == Role::kLatentAttention) return extent == Extent::kAll;
  if (role == Role::kMlp) return extent != Extent::kExperts;
  return role == Role::kExpert;
}

// A recipe's patterns in rising order of precedence: the rules, then the exclusions. It remembers which have matched.
class Matcher {
 public:
  static constexpr int kNoMatch = -1;

  Matcher(const Recipe& recipe, const Model& model) : recipe_(recipe) {
    const int64_t layers = std::ssize(model.layers);
    for (const int64_t layer : recipe.excluded_layers) {
      if (layer < -layers || layer >= layers) {
        throw Error({.file = recipe.file,
                     .place = "exclude_layers",
                     .cause = fmt::format("this model has no layer {} that tare knows of", layer),
                     .remedy = "name its modules in exclude_modules"});
      }
      layers_.emplace_back(model.layer_scope((layer + layers) % layers).prefix);
    }
    for (const Rule& rule : recipe.rules) add(rule.patterns, rule.setting.scheme ? &rule.setting : nullptr);
    add(recipe.listed_exclude, nullptr);
    add(layers_, nullptr);
    first_required_ = entries_.size();
    add(recipe.exclude, nullptr);
  }

  int match(const std::string& module) {
    const ModuleName name(module);
    int found = kNoMatch;
    for (const size_t index : index_.candidates(name)) {
      Entry& entry = entries_[index];
      const bool wins = static_cast<int>(index) > found;
      if ((!wins && entry.used) || !entry.pattern->matches(name)) continue;
      unused_ -= entry.used ? 0 : 1;
      entry.used = true;
      if (wins) found = static_cast<int>(index);
    }
    return found;
  }

  const Setting* setting(int match) const {
    if (match != kNoMatch) return entries_[match].setting;
    return recipe_.usual.scheme ? &recipe_.usual : nullptr;
  }

  bool spells_out(int match, const std::string& leaf) const {
    return match != kNoMatch && entries_[match].pattern->text().find(leaf) != std::string::npos;
  }

  bool all_used() const { return unused_ == 0; }

  void report_unused(const std::string& example, std::vector<std::string>& warnings) const {
    std::vector<std::string> unused;
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (entries_[i].used) continue;
      unused.push_back(entries_[i].pattern->text());
      if (i < first_required_) continue;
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
  struct Entry {
    const Pattern* pattern;
    const Setting* setting;
    bool used = false;
  };

  void add(const std::vector<Pattern>& patterns, const Setting* setting) {
    for (const Pattern& pattern : patterns) {
      index_.add(pattern, entries_.size());
      entries_.push_back({&pattern, setting});
      ++unused_;
    }
  }

  const Recipe& recipe_;
  std::vector<Pattern> layers_;
  std::vector<Entry> entries_;
  PatternIndex index_;
  size_t first_required_ = 0;
  size_t unused_ = 0;
};

// An unknown MoE gets only its experts quantized. They hold nearly all the weights, and its other layers vary the most.
Extent default_extent(const Recipe& recipe, const Subject& subject, std::vector<std::string>& warnings) {
  const bool has_experts = std::ranges::count(subject.inventory.sites, Role::kExpert, &Site::role) > 0;
  if (!subject.model.layers.empty() || !recipe.file.empty() || !has_experts) return Extent::kAll;
  warnings.emplace_back("only the routed experts are quantized; pass --scope to quantize more layers");
  return Extent::kExperts;
}

void require_clear(const Site& site, const WeightSource& source) {
  if (!site.unclear) return;
  const MatrixSpec& linear = site.linears[0];
  throw Error(
      {.file = source.find(linear.weight_name())->file,
       .place = linear.weight_name(),
       .cause = "tare does not know this architecture, and cannot tell from the name how engines load this matrix",
       .remedy = fmt::format("pass --exclude {}, or a narrower --scope", leaf_of(linear.module))});
}

// A pattern may also name what is never quantized.
void match_the_rest(Matcher& matcher, const Subject& subject) {
  const Model& model = subject.model;
  matcher.match(model.head_module);
  for (const std::string& module : subject.inventory.carried_modules) matcher.match(module);
  for (const TensorInfo& tensor : subject.source.tensors()) {
    if (matcher.all_used()) return;
    matcher.match(module_of(tensor.name));
  }
}

bool treats_alike(const Setting* first, const Setting* second) {
  return first == nullptr || second == nullptr ? first == second : first->scheme == second->scheme;
}

// The match of each linear in turn, and the strongest within each unit.
struct Matches {
  std::vector<int> of_linears;
  std::unordered_map<std::string_view, int> of_units;

  Matches(Matcher& matcher, const Inventory& inventory) {
    for (const Site& site : inventory.sites) {
      const int whole = site.fused_module.empty() ? Matcher::kNoMatch : matcher.match(site.fused_module);
      if (!site.unstored_member.empty()) matcher.match(site.unstored_member);
      int& strongest = of_units.try_emplace(site.unit(), Matcher::kNoMatch).first->second;
      for (const MatrixSpec& linear : site.linears) {
        of_linears.push_back(std::max(whole, matcher.match(linear.module)));
        strongest = std::max(strongest, of_linears.back());
      }
    }
  }
};

}  // namespace

std::vector<const Setting*> select_sites(const Recipe& recipe, Extent widest, const Subject& subject,
                                         std::vector<std::string>& warnings) {
  const Inventory& inventory = subject.inventory;
  const Extent extent = recipe.extent ? *recipe.extent : std::max(widest, default_extent(recipe, subject, warnings));
  const auto example =
      std::ranges::find_if(inventory.sites, [&](const Site& site) { return is_within(extent, site.role); });
  if (example == inventory.sites.end()) {
    if (recipe.extent) {
      throw Error({.place = "--scope", .cause = "this model has no such layers", .remedy = "choose a wider scope"});
    }
    throw Error(
        {.place = "--layout", .cause = "it holds only experts, and this model has none", .remedy = kOtherLayout});
  }
  Matcher matcher(recipe, subject.model);
  const Matches matches(matcher, inventory);
  const Model& model = subject.model;
  const int head = matcher.match(model.head_module);
  if (model.tied && matcher.spells_out(head, leaf_of(model.head_module)) && matcher.setting(head) != nullptr) {
    warnings.push_back(model.head_module + " stays floats, since it is tied to the embedding");
  }
  match_the_rest(matcher, subject);
  matcher.report_unused(example->linears[0].module, warnings);

  std::vector<const Setting*> settings;
  std::vector<std::string> excluded_too;
  std::vector<std::string> ruled_too;
  auto own = matches.of_linears.begin();
  for (const Site& site : inventory.sites) {
    const int match = matches.of_units.at(site.unit());
    const bool reached = is_within(extent, site.role) || (site.role == Role::kHead && extent == Extent::kAll &&
                                                          matcher.spells_out(match, leaf_of(site.unit())));
    const Setting* setting = settings.emplace_back(reached ? matcher.setting(match) : nullptr);
    if (setting != nullptr) require_clear(site, subject.source);
    for (const MatrixSpec& linear : site.linears) {
      if (treats_alike(matcher.setting(*own++), setting) || !reached) continue;
      (setting == nullptr ? excluded_too : ruled_too).push_back(linear.module);
    }
  }
  if (std::ranges::count(settings, nullptr) == std::ssize(settings)) {
    throw Error({.file = recipe.exclude.empty() ? recipe.file : "",
                 .place = recipe.exclude.empty() ? "" : "--exclude",
                 .cause = "it leaves nothing to quantize",
                 .remedy = "check its patterns against the model's names"});
  }
  if (!excluded_too.empty()) {
    warnings.push_back("also excluded, since engines fuse them with an excluded layer: " + some_of(excluded_too));
  }
  if (!ruled_too.empty()) {
    warnings.push_back("given the format of a layer that engines fuse them with: " + some_of(ruled_too));
  }
  return settings;
}

std::vector<const Setting*> select_groups(const Recipe& recipe, const std::vector<std::span<const Site>>& groups,
                                          const Subject& subject, std::vector<std::string>& warnings) {
  const Extent extent = recipe.extent.value_or(Extent::kAll);
  Matcher matcher(recipe, subject.model);
  std::vector<const Setting*> settings;
  for (const std::span<const Site> sites : groups) {
    int match = Matcher::kNoMatch;
    for (const Site& site : sites) {
      match = std::max(match, matcher.match(site.linears[0].module));
      // A pattern such as *v_proj also fits qkv_proj, so a fused name counts only if it is spelled out.
      const int fused = site.fused_module.empty() ? Matcher::kNoMatch : matcher.match(site.fused_module);
      if (matcher.spells_out(fused, leaf_of(site.fused_module))) match = std::max(match, fused);
      if (site.role == Role::kHead) match = std::max(match, matcher.match(subject.model.head_module));
    }
    settings.push_back(extent == Extent::kAll || is_within(extent, sites[0].role) ? matcher.setting(match) : nullptr);
  }
  if (recipe.extent && std::ranges::count(settings, nullptr) == std::ssize(settings))
    throw Error({.place = "--scope", .cause = "this model has no such layers", .remedy = "choose a wider scope"});
  match_the_rest(matcher, subject);
  matcher.report_unused(subject.inventory.sites[0].linears[0].module, warnings);
  return settings;
}

}  // namespace tare
