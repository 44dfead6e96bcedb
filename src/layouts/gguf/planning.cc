#include "layouts/gguf/planning.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_set>

#include "base/option_errors.h"
#include "base/strings.h"
#include "formats/ggml.h"
#include "gguf/mixes.h"
#include "layouts/gguf/pieces.h"

namespace tare {
namespace {

// Each matrix of the model gets a site of its own, by its tensor's name.
std::unordered_map<std::string, Site> lone_sites(const Checkpoint& source) {
  std::unordered_map<std::string, Site> sites;
  for (const Site& site : source.inventory.sites) {
    for (const MatrixSpec& linear : site.linears) {
      Site& own = sites.emplace(linear.weight_name(), site).first->second;
      own.linears = {linear};
    }
  }
  for (const Parameter& table : source.inventory.parameters) {
    if (table.shape.size() != 2) continue;
    const bool is_head = table.name == source.model.head().weight_name();
    sites.try_emplace(table.name, Site{is_head ? Role::kHead : Role::kEmbedding,
                                       {{parent_of(table.name), table.shape[0], table.shape[1]}}});
  }
  return sites;
}

// Returns for each entry the first one that has to share its type, through the tensors that they have in common.
std::vector<size_t> first_entries(const GgufModel& model) {
  std::vector<size_t> links(model.entries.size());
  const auto root = [&](size_t entry) {
    while (links[entry] != entry) entry = links[entry];
    return entry;
  };
  std::unordered_map<std::string_view, size_t> holders;
  for (size_t entry = 0; entry < links.size(); ++entry) {
    links[entry] = entry;
    for (const GgufPiece& piece : model.entries[entry].pieces) {
      const size_t other = root(holders.emplace(piece.tensor, entry).first->second);
      const size_t own = root(entry);
      links[std::max(own, other)] = std::min(own, other);
    }
  }
  return mapped(links, root);
}

double bits_of(std::string_view type) {
  const GgmlType& known = *find_ggml_type(type);
  return static_cast<double>(8 * known.bytes) / static_cast<double>(known.block);
}

bool is_floats(const Scheme& scheme) { return scheme.weights.element.storage_bits == 0; }

// llama-quantize leaves F32 as F16 where it cannot quantize it.
DType float_type_for(const std::optional<Scheme>& mix, DType source) {
  if (mix && is_floats(*mix)) return find_dtype(mix->name).value_or(source);
  return source == DType::kBf16 ? source : DType::kF16;
}

class TypeChooser {
 public:
  TypeChooser(const Recipe& recipe, const GgufModel& model, Plan& plan) : recipe_(recipe), model_(model), plan_(plan) {
    if (!recipe.usual.scheme || is_floats(*recipe.usual.scheme)) return;
    const Scheme mix = fit_scheme(*recipe.usual.scheme, gguf_layout(), plan.float_type);
    of_mix_ = mix_types(mix, model, recipe.usual.resolve(recipe.has_data).has(kSolver));
  }

  // `setting` is null for floats.
  void choose(const TypeGroup& group, const Setting* setting) {
    if (setting == nullptr || !setting->scheme || is_floats(*setting->scheme)) return;
    const std::string_view wanted = setting == &recipe_.usual ? mix_type_of(group) : rule_type_of(*setting->scheme);
    const std::string_view type = fitting_type(wanted, group.block_limit);
    for (const size_t entry : group.entries) {
      if (type != wanted) fallbacks_[type.empty() ? "floats" : type].push_back(model_.entries[entry].name);
    }
    if (type.empty()) return;
    const Treatment treatment{plan_.add_scheme(*find_ggml_scheme(type)), setting->resolve(recipe_.has_data)};
    if (treatment.method.has(kDistillation))
      refuse_option("--method", "distillation does not train the scales of GGUF's types", "leave it out");
    for (const Site& site : group.sites) plan_.treatments.emplace(site.linears[0].module, treatment);
  }

  void warn_of_fallbacks() {
    for (const auto& [type, names] : fallbacks_) {
      plan_.warnings.push_back(fmt::format("stored as {}, since their rows do not divide into their type's blocks: {}",
                                           type, some_of(compact_names(names))));
    }
  }

 private:
  std::string_view mix_type_of(const TypeGroup& group) const {
    return std::ranges::max(mapped(group.entries, [&](size_t entry) { return of_mix_[entry]; }), {}, bits_of);
  }

  // A rule names one type, and no mix.
  std::string_view rule_type_of(const Scheme& scheme) const {
    return ggml_scheme_of(fit_scheme(scheme, gguf_layout(), plan_.float_type).weights)->name;
  }

  const Recipe& recipe_;
  const GgufModel& model_;
  Plan& plan_;
  std::vector<std::string_view> of_mix_;
  std::map<std::string_view, std::vector<std::string>> fallbacks_;
};

// A site's linears share a Hessian, and a layer's experts are run as a whole, so each is rounded whole or not at all.
void align_sites(Plan& plan, const std::vector<TypeGroup>& groups, const Inventory& inventory) {
  const auto is_rounded = [&](const MatrixSpec& linear) { return plan.treatment_of(linear) != nullptr; };
  std::unordered_set<std::string_view> with_floats;
  std::unordered_map<std::string_view, std::string_view> unit_of;
  for (const Site& site : inventory.sites) {
    if (!std::ranges::all_of(site.linears, is_rounded)) with_floats.insert(site.unit());
    for (const MatrixSpec& linear : site.linears) unit_of.emplace(linear.module, site.unit());
  }
  std::vector<std::string> spared;
  for (const TypeGroup& group : groups) {
    const std::string& first = group.sites[0].linears[0].module;
    if (!is_rounded({first}) || !unit_of.contains(first) || !with_floats.contains(unit_of.at(first))) continue;
    spared.push_back(first);
    for (const Site& site : group.sites) plan.treatments.erase(site.linears[0].module);
  }
  for (const Site& site : inventory.sites) {
    for (const MatrixSpec& linear : site.linears) {
      if (is_rounded(linear)) plan.treatments.at(linear.module).method = plan.treatment_of(site)->method;
    }
  }
  if (!spared.empty())
    plan.warnings.push_back("also excluded, since they are solved together with a layer that stays floats: " +
                            some_of(spared));
}

void require_applied_scales(const Plan& plan, const GgufModel& model) {
  for (const GgufEntry& entry : model.entries) {
    if (entry.pieces.empty() || !entry.is_matrix) continue;
    const auto treatment = plan.treatments.find(module_of(entry.pieces[0].tensor));
    if (treatment == plan.treatments.end()) continue;
    const Format& format = treatment->second.scheme->weights;
    if (format.is_microscaled() &&
        std::ranges::any_of(entry.pieces, [](const GgufPiece& piece) { return piece.factor != 1; })) {
      throw Error(
          {.place = entry.name,
           .cause = "llama.cpp needs a factor of the model's in this tensor, whose scales are too coarse to take it",
           .remedy = "choose a type other than MXFP4 and NVFP4"});
    }
    if (!format.tensor_scale || applies_tensor_scale(model.architecture, entry)) continue;
    throw Error({.place = entry.name,
                 .cause = fmt::format("llama.cpp would ignore NVFP4's tensor scale here, in the architecture {}",
                                      model.architecture),
                 .remedy = kOtherLayout});
  }
}

}  // namespace

GgufModel require_gguf_model(const Checkpoint& source) {
  if (const std::string objection = gguf_objection(source.config, source.model); !objection.empty()) {
    throw Error({.file = source.config.file(),
                 .cause = "llama.cpp does not load this model, because " + objection,
                 .remedy = kOtherLayout});
  }
  return describe_as_gguf(source.config, source.model);
}

int64_t TypeGroup::weight_count() const {
  int64_t count = 0;
  for (const Site& site : sites) count += site.weight_count();
  return count;
}

std::vector<TypeGroup> type_groups(const GgufModel& model, const Checkpoint& source) {
  std::unordered_map<std::string, Site> sites = lone_sites(source);
  const std::vector<size_t> firsts = first_entries(model);
  std::vector<TypeGroup> groups(model.entries.size());
  std::unordered_set<std::string_view> taken;
  std::vector<bool> stays_floats(groups.size());
  for (size_t index = 0; index < groups.size(); ++index) {
    const GgufEntry& entry = model.entries[index];
    TypeGroup& group = groups[firsts[index]];
    group.entries.push_back(index);
    for (const GgufPiece& piece : entry.pieces) {
      const auto site = sites.find(piece.tensor);
      if (!entry.is_matrix || !can_hold_codes(piece) || site == sites.end() ||
          (!is_quantizable(site->second.role) && site->second.role < Role::kEmbedding)) {
        stays_floats[firsts[index]] = true;
        break;
      }
      group.block_limit = std::gcd(group.block_limit, piece.column_of ? piece.column_run : entry.shape.back());
      if (taken.insert(piece.tensor).second) group.sites.push_back(std::move(site->second));
    }
  }
  std::erase_if(groups, [&](const TypeGroup& group) { return group.sites.empty() || stays_floats[group.entries[0]]; });
  return groups;
}

Plan make_gguf_plan(const Recipe& recipe, const Checkpoint& source) {
  const GgufModel model = require_gguf_model(source);
  const std::vector<TypeGroup> groups = type_groups(model, source);
  Plan plan;
  plan.cache = recipe.cache;
  plan.warnings = recipe.warnings;
  plan.float_type = float_type_for(recipe.usual.scheme, source.float_type);
  if (recipe.usual.scheme) plan.mix = fit_scheme(*recipe.usual.scheme, gguf_layout(), plan.float_type).name;
  const std::vector<const Setting*> settings =
      select_groups(recipe, mapped(groups, [](const TypeGroup& group) { return std::span(group.sites); }),
                    source.subject(), plan.warnings);
  TypeChooser chooser(recipe, model, plan);
  for (size_t i = 0; i < groups.size(); ++i) chooser.choose(groups[i], settings[i]);
  chooser.warn_of_fallbacks();
  if (plan.mix == "MXFP4_MOE" && !source.model.has_experts())
    plan.warnings.emplace_back("MXFP4_MOE gives MXFP4 only to experts, and this model has none, so it is all Q8_0");
  align_sites(plan, groups, source.inventory);
  std::unordered_set<std::string_view> linears;
  for (const Site& site : source.inventory.sites) {
    for (const MatrixSpec& linear : site.linears) linears.insert(linear.module);
  }
  for (const TypeGroup& group : groups) {
    for (const Site& site : group.sites) {
      if (!linears.contains(site.linears[0].module) && plan.treatment_of(site) != nullptr) plan.tables.push_back(site);
    }
  }
  settle_steps(plan, gguf_layout(), source.inventory);
  complete_gguf_plan(plan, model, source);
  return plan;
}

void complete_gguf_plan(Plan& plan, const GgufModel& model, const Checkpoint& source) {
  require_applied_scales(plan, model);
  append(plan.warnings, gguf_warnings(source.config, source.model));
  const size_t warnings = plan.warnings.size();
  complete_plan(plan, gguf_layout(), source.subject(),
                mapped(plan.tables, [](const Site& table) { return table.linears[0]; }));
  plan.warnings.resize(warnings);  // They would speak of tensors that are copied.
  // llama.cpp refuses a file with any tensor that its architecture does not read.
  std::vector<std::string> left_out;
  for (const Decision& decision : plan.decisions) {
    if (!decision.declared) left_out.push_back(decision.tensor.name);
  }
  std::erase_if(plan.decisions, [](const Decision& decision) { return !decision.declared; });
  append(plan.dropped, left_out);
  if (!left_out.empty()) {
    plan.warnings.push_back("the file holds only the text decoder, so these tensors are left out: " +
                            some_of(compact_names(left_out)));
  }
  std::unordered_set<std::string_view> in_f32;
  for (const GgufEntry& entry : model.entries) {
    for (const GgufPiece& piece : entry.pieces) {
      if (!entry.is_matrix) in_f32.insert(piece.tensor);
    }
  }
  for (Decision& decision : plan.decisions)
    decision.tensor.dtype = in_f32.contains(decision.tensor.name) ? DType::kF32 : plan.float_type;
  std::vector<std::string> floats;
  for (const Decision& decision : plan.decisions) {
    const bool is_embedding = decision.tensor.name == source.model.embedding_matrix().weight_name();
    if ((decision.matrix || is_embedding) && decision.scheme == nullptr)
      floats.push_back(module_of(decision.tensor.name));
  }
  std::ranges::sort(floats);
  plan.excluded = {.globs = floats, .linears = floats};
}

}  // namespace tare
