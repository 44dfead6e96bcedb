#include "engines/usage.h"

#include <map>
#include <optional>
#include <unordered_map>

#include "engines/exclusion_list.h"

namespace tare {
namespace {

// What is stored for one linear.
struct Stored {
  const Scheme* scheme = nullptr;  // Null for floats.
  std::string variant;
  bool pre_scaled = false;
  double tensor_scale = 1;
};

// The members of a site differ in their schemes only in a checkpoint that is unsound.
template <class Find>
void add_sites(const Inventory& inventory, const Find& find, Usage& usage) {
  for (const Site& site : inventory.sites) {
    const MatrixSpec& first = site.linears[0];
    Use use{.scheme = Scheme(),
            .role = site.role,
            .split = site.split,
            .name = leaf_of(first.module),
            .block = site.role == Role::kExpert ? "experts" : leaf_of(parent_of(first.module)),
            .cols = first.cols,
            .biased = site.bias,
            .stacked = first.stacked > 0,
            .transposed = first.transposed && first.stacked == 0};
    std::vector<Stored> members;
    for (const MatrixSpec& linear : site.linears) {
      use.rows.push_back(linear.expert_rows());
      members.push_back(find(site, linear));
      use.unequal_scales = use.unequal_scales || members.back().tensor_scale != members[0].tensor_scale;
    }
    for (const Stored& member : members) {
      use.scheme = member.scheme != nullptr ? *member.scheme : Scheme();
      use.variant = member.variant;
      use.pre_scaled = member.pre_scaled;
      std::vector<Use>& kinds = member.scheme != nullptr ? usage.uses : usage.floats;
      if (!contains(kinds, use)) kinds.push_back(use);
    }
  }
}

std::string text_or_nothing(const Json* value) {
  const std::string* text = value != nullptr ? value->get_ptr<const std::string*>() : nullptr;
  return text != nullptr ? *text : "";
}

Usage usage_of_config(const Field& config) {
  Usage usage{.config = config};
  usage.family = text_or_nothing(find_member(config.json(), "model_type"));
  const Json* text = find_member(config.json(), "text_config");
  usage.text_family = text != nullptr ? text_or_nothing(find_member(*text, "model_type")) : "";
  if (usage.text_family.empty()) usage.text_family = usage.family;
  const Json* listed = find_member(config.json(), "architectures");
  const auto* names = listed != nullptr ? listed->get_ptr<const JsonArray*>() : nullptr;
  if (names != nullptr && !names->empty()) usage.architecture = text_or_nothing(names->data());
  return usage;
}

Usage usage_of_model(const Checkpoint& checkpoint) {
  const Inventory& inventory = checkpoint.inventory;
  Usage usage = usage_of_config(checkpoint.config);
  usage.is_known = !checkpoint.model.layers.empty();
  usage.is_in_any_wrapper = checkpoint.model.is_in_any_wrapper;
  usage.float_type = checkpoint.float_type;
  usage.split_stacks = inventory.split_stacks;
  usage.head_counts = inventory.head_counts;
  for (const CacheSpec& cache : inventory.caches) {
    if (!contains(usage.head_sizes, cache.head_size)) usage.head_sizes.push_back(cache.head_size);
  }
  usage.has_unscaled_cache = !std::ranges::all_of(inventory.caches, &CacheSpec::has_scales);
  for (const auto& [window, values] : inventory.state_per_token) usage.values_per_token += values;
  return usage;
}

bool lists_only_wrapped(const SchemeGroup& group) {
  const auto is_wrapped = [](const std::string& target) { return ModuleName(target).unwrapped != target; };
  return !group.targets.empty() && std::ranges::all_of(group.targets, is_wrapped);
}

void add_declared(std::span<const Declaration> declarations, Usage& usage) {
  if (declarations.empty()) return;
  const Declaration& declaration = declarations[0];
  usage.layout = declaration.layout;
  usage.restated = declaration.restated;
  usage.dialect = declaration.dialect;
  usage.is_whole = declaration.unsupported.empty();
  usage.cache = declaration.cache;
  usage.lists_only_wrapped = std::ranges::any_of(declaration.groups, lists_only_wrapped);
  if (!usage.uses.empty()) return;
  for (const SchemeGroup& group : declaration.groups) usage.uses.push_back({group.scheme, group.variant});
}

bool lists_fused(std::span<const Declaration> declarations, const Inventory& inventory, const auto& is_quantized) {
  if (declarations.empty() || declarations[0].groups.empty() || declarations[0].groups[0].targets.empty()) return false;
  const GroupFinder groups(declarations[0]);
  return std::ranges::all_of(inventory.sites, [&](const Site& site) {
    return site.fused_module.empty() || site.role == Role::kExpert || !is_quantized(site) ||
           groups.find(site.fused_module) != nullptr;
  });
}

// ModelOpt stores no FP8 cache scale below 1, so most of its scales are 1.
bool has_unit_cache_scales(const Checkpoint& checkpoint) {
  const StoredWeights& weights = *checkpoint.weights;
  return (weights.has_data() || weights.packed().cache_scales.empty()) &&
         std::ranges::all_of(checkpoint.inventory.caches, [&](const CacheSpec& cache) {
           const std::optional<CacheRounding> rounding = weights.cache_rounding(cache);
           return rounding && rounding->keys.scale == 1 && rounding->values.scale == 1;
         });
}

// Engines load an MTP layer only for speculative decoding, so its weights are not counted.
bool is_draft(const TensorInfo& tensor, const Model& model) {
  if (is_under(tensor.name, "mtp")) return true;
  for (size_t draft = 0; draft < model.draft_layers.size(); ++draft) {
    if (is_under(tensor.name, model.layer_scope(model.layers.size() + draft).prefix)) return true;
  }
  return false;
}

using PackedBytes = std::unordered_map<std::string_view, int64_t>;  // Each quantized module's codes and scales.

int64_t weight_bytes(const Checkpoint& checkpoint, const PackedBytes& packed) {
  int64_t bytes = 0;
  for (const TensorInfo& tensor : checkpoint.weights->tensors()) {
    if (is_draft(tensor, checkpoint.model)) continue;
    const auto linear = packed.find(module_of(tensor.name));
    // Engines run an F32 model in 16 bits.
    bytes += linear != packed.end() ? linear->second : tensor.bytes() / (tensor.dtype == DType::kF32 ? 2 : 1);
  }
  return bytes;
}

// Works out the bytes of each quantized linear, for a checkpoint that is not at hand.
struct Sizes {
  const Layout& layout;
  DType float_type;
  std::map<std::pair<const Scheme*, Shape>, int64_t> of_kinds;
  PackedBytes of_modules;

  void add(const MatrixSpec& linear, const Stored& stored) {
    const auto [kind, is_new] = of_kinds.try_emplace({stored.scheme, linear.stored_shape()});
    if (is_new) {
      for (const Part& part : layout.parts({linear, *stored.scheme, float_type, stored.pre_scaled})) {
        kind->second += part.optional ? 0 : part.tensor.bytes();
      }
    }
    of_modules.emplace(linear.module, kind->second);
  }
};

}  // namespace

bool Usage::is(std::initializer_list<std::string_view> families) const {
  return contains(families, family) || contains(families, text_family);
}

bool Usage::is_mixed() const {
  return std::ranges::any_of(uses, [&](const Use& use) { return !same_grid(use.scheme, uses[0].scheme); });
}

bool Usage::has_experts() const { return has_float_experts() || std::ranges::any_of(uses, &Use::is_expert); }

Usage usage_of(const Checkpoint& checkpoint) {
  const StoredWeights& weights = *checkpoint.weights;
  Usage usage = usage_of_model(checkpoint);
  const auto find = [&](const Site& /*site*/, const MatrixSpec& linear) {
    const PackedLinear* packed = weights.packed_linear(linear);
    if (packed == nullptr) return Stored();
    return Stored{&packed->scheme, packed->variant, packed->part(Content::kPreScale) != nullptr, packed->tensor_scale};
  };
  add_sites(checkpoint.inventory, find, usage);
  add_declared(checkpoint.declarations, usage);
  if (has_unit_cache_scales(checkpoint)) usage.cache_scales = CacheScales::kOnes;
  if (weights.packed().cache_scales.empty()) usage.cache_scales = CacheScales::kNone;
  usage.lists_fused = !checkpoint.layout().is_gguf() &&
                      lists_fused(checkpoint.declarations, checkpoint.inventory,
                                  [&](const Site& site) { return weights.is_quantized(site.linears[0]); });
  PackedBytes sizes;
  for (const auto& [module, linear] : weights.packed().linears) {
    int64_t& bytes = sizes[module];
    for (const StoredPart& part : linear->parts) bytes += part.tensor.bytes();
  }
  usage.weight_bytes = checkpoint.layout().is_gguf() ? checkpoint.stored_bytes : weight_bytes(checkpoint, sizes);
  usage.files = std::ssize(checkpoint.weight_files);
  return usage;
}

Usage usage_of(const Plan& plan, const Layout& layout, const Checkpoint& source) {
  Usage usage = usage_of_model(source);
  usage.layout = &layout;
  usage.restated = plan.safeguards.restated;
  usage.lists_fused = plan.schemes.size() > 1;
  usage.float_type = plan.float_type;
  usage.cache = plan.cache;
  const bool converts = !plan.treatments.empty() && plan.treatments.begin()->second.method.name.empty();
  if (converts && has_unit_cache_scales(source)) usage.cache_scales = CacheScales::kOnes;
  if (plan.caches.empty()) usage.cache_scales = CacheScales::kNone;
  Sizes sizes{layout, plan.float_type};
  const auto find = [&](const Site& site, const MatrixSpec& linear) {
    const Treatment* treatment = plan.treatment_of(linear);
    if (treatment == nullptr || !layout.holds_codes()) return Stored();
    Stored stored{treatment->scheme, "", treatment->pre_scaled};
    // The scales are not known yet. Those of `max` are each member's own, so any numbers that differ stand for them.
    if (treatment->method.name == "max" && treatment->scheme->weights.block == 0 && site.role != Role::kExpert &&
        site.role != Role::kLatentAttention) {
      stored.tensor_scale = static_cast<double>(&linear - site.linears.data());
    }
    // A conversion carries its source's scales over.
    const PackedLinear* packed = source.weights->packed_linear(linear);
    if (packed != nullptr && treatment->method.name.empty()) stored.tensor_scale = packed->tensor_scale;
    sizes.add(linear, stored);
    return stored;
  };
  add_sites(source.inventory, find, usage);
  usage.weight_bytes = weight_bytes(source, sizes.of_modules);
  return usage;
}

Usage usage_of(std::span<const Declaration> declarations, const Field& config, const Checkpoint* imagined) {
  if (imagined == nullptr) {
    Usage usage = usage_of_config(config);
    add_declared(declarations, usage);
    return usage;
  }
  if (declarations.empty()) return usage_of(*imagined);
  const Layout& layout = *declarations[0].layout;
  const GroupFinder groups(declarations[0]);
  const ExclusionList exclusions(declarations[0]);
  const auto group_of = [&](const Site& site) -> const SchemeGroup* {
    const std::string& module = site.linears[0].module;
    // tare leaves kv_b_proj as floats and says so. DeepSeek's own checkpoints quantize it.
    const bool is_linear = is_quantizable(site.role) || site.role == Role::kAbsorbed;
    const bool takes_it = layout.widest_extent() == Extent::kExperts ? site.role == Role::kExpert : is_linear;
    return takes_it && exclusions.by_pattern(module, false) == nullptr ? groups.find(module) : nullptr;
  };
  Usage usage = usage_of_model(*imagined);
  Sizes sizes{layout, imagined->float_type};
  const auto find = [&](const Site& site, const MatrixSpec& linear) {
    const SchemeGroup* group = group_of(site);
    if (group == nullptr) return Stored();
    Stored stored{&group->scheme, group->variant, layout.pre_scale(site, group->scheme) == Storage::PreScale::kAlways};
    sizes.add(linear, stored);
    return stored;
  };
  add_sites(imagined->inventory, find, usage);
  add_declared(declarations, usage);
  if (std::ranges::none_of(imagined->inventory.caches, &CacheSpec::has_scales)) usage.cache_scales = CacheScales::kNone;
  usage.lists_fused =
      lists_fused(declarations, imagined->inventory, [&](const Site& site) { return group_of(site) != nullptr; });
  usage.weight_bytes = weight_bytes(*imagined, sizes.of_modules);
  return usage;
}

}  // namespace tare
